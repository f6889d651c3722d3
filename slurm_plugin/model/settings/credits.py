"""Where nodes' burst credits are read."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from slurm_plugin.model.settings.section import MINUTE_S, Name, Seconds, Section


class CreditSource(Section):
    source: Literal["cloudwatch", "command"] | None = None
    """Where balances are read: "cloudwatch", which needs fairpack[aws], or "command"."""
    command: tuple[str, ...] = ()
    """The site's program and its arguments. It prints lines of `NODE cpu|disk SECONDS_OF_BURST_LEFT`."""
    region: Name | None = None
    """The nodes' AWS region. Unset, the one in AWS's own configuration."""
    name_tag: Annotated[str, Field(min_length=1, max_length=128)] = "Name"
    """The EC2 tag that holds a node's name. An instance also goes by its private host name."""
    disk_device: str | None = None
    """Where the volume that jobs use is attached, as in "/dev/sdf". Unset, a node's poorest volume counts."""
    read_every_s: Seconds = 5 * MINUTE_S
    """How often balances are read. Between readings they are extrapolated."""
    stale_after_s: Annotated[Seconds, Field(gt=0)] = 20 * MINUTE_S
    """A balance that is older than this counts as unknown."""
    timeout_s: Annotated[Seconds, Field(gt=0, le=MINUTE_S)] = 15
    """The longest that a reading may hold up a cycle."""

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.source == "command") != bool(self.command):
            raise ValueError('source = "command" and a command go together; give both or neither')
        if self.stale_after_s < self.read_every_s:
            raise ValueError("stale_after must be at least as long as read_every")
        return self
