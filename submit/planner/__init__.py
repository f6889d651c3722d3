"""Chooses how to spread the training of a transformer over GPUs. It knows nothing of Slurm."""
