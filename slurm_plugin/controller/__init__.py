"""The cycle: read, decide, recheck, apply, journal."""
