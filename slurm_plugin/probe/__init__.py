"""Timing a user's command in short jobs, and what follows from that: its stalls, and its cheapest set-up."""
