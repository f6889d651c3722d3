"""Errors that are shown to people as one sentence, without a traceback."""


class FairpackError(Exception):
    """Something that the user can mend. The message names the cause."""


class ClusterError(FairpackError):
    """Slurm could not be read, or refused a write."""
