"""fairpack-sbatch: the sbatch wrapper, the parallelism planner and script rendering."""
