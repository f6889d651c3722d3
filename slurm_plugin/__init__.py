"""The fairpack controller: fair shares of each GPU type on a Slurm cluster."""
