"""The pure stages of `decide`: no process, file, environment or clock."""
