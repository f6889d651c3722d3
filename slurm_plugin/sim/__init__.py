"""A model of Slurm that the real controller can steer, with workloads and metrics."""
