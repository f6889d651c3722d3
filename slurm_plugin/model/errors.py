"""Errors that are shown to people as one sentence, without a traceback."""


class FairpackError(Exception):
    """Something that the user can mend. The message names the cause."""


class ClusterError(FairpackError):
    """Slurm could not be read, or refused a write."""


class NoAnswerError(ClusterError):
    """Slurm did not answer, so the next command would most likely wait in vain too."""
