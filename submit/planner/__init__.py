"""Chooses how to spread the training of a transformer over GPUs. Pure: it reads and runs nothing."""
