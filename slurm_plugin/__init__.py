"""The fairpack controller: fair shares of each GPU type on a Slurm cluster."""

__version__ = "0.1.0"
