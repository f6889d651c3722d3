"""The settings file. Each field's description is its entry in the reference."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from slurm_plugin.model import locations
from slurm_plugin.model.durations import parse_duration_s

MINUTE_S, HOUR_S = 60, 3600


def _seconds(value: object) -> object:
    return parse_duration_s(value) if isinstance(value, str) else value


Seconds = Annotated[int, BeforeValidator(_seconds), Field(ge=0, strict=True)]
Speed = Annotated[float, Field(ge=0, le=1e6, allow_inf_nan=False)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.+-]{1,64}$")]
ShareMode = Literal["cooperative", "non-cooperative"]


class Section(BaseModel):
    """In the file, a length of time has its unit in the value (`round = "15m"`) and not in the key."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        populate_by_name=True,
        use_attribute_docstrings=True,
        alias_generator=lambda name: name.removesuffix("_s"),
    )


class Paths(Section):
    state: Path = Path(locations.STATE_FILE)
    """The state file, on the head node's own disk."""
    publish: Path = Path(locations.PUBLISH_DIR)
    """The folder for the plugin's table and the status, which login nodes can read."""
    slurm_bin: Path | None = None
    """The folder of Slurm's commands, where cron's PATH lacks it."""
    slurm_conf: Path | None = None
    """slurm.conf, where it is not in Slurm's default place."""


class Enable(Section):
    limits: bool = False
    """Write typed GPU limits."""
    gres_edits: bool = False
    """Give jobs a GPU type, and raise time limits to match."""
    ordering: bool = False
    """Order waiting jobs with SiteFactor."""
    requeues: bool = False
    """Requeue jobs that opted in. Needs the other three."""


class Shares(Section):
    mode: ShareMode = "cooperative"
    """"cooperative" leaves no account envying another; "non-cooperative" gives all equal throughput."""
    round_s: Annotated[Seconds, Field(gt=0)] = 15 * MINUTE_S
    """How often borrowing and rounding errors are carried into the grants."""
    repay_within_s: Annotated[Seconds, Field(gt=0)] = 12 * HOUR_S
    """The time over which later grants repay them."""


class Limits(Section):
    on: Literal["qos", "association"] = "qos"
    """Where limits go: on a managed QoS for each account, or on the accounts' associations."""
    qos_prefix: Name = "fp-"
    """An account's managed QoS is named by this and the account's name."""


class Admission(Section):
    long_job_s: Seconds = 4 * HOUR_S
    """A job with a time limit within this never waits for a better type, and always reclaims a loan."""
    max_wait_for_better_type_s: Seconds = 48 * HOUR_S
    """After this long in the queue, a job takes any type that it can use."""
    max_borrow_s: Seconds | None = None
    """A longer job that cannot be requeued may not borrow, even idle GPUs. Unset, any job may."""
    time_limits_cover: Literal["fastest", "slowest"] = "fastest"
    """The type that users write time limits for. With "fastest", a slower type raises the limit."""


class Moves(Section):
    min_run_time_s: Seconds = 10 * MINUTE_S
    """How long a job runs before it may be requeued."""
    max_restarts: Annotated[int, Field(ge=0)] = 4
    """A job that has restarted this often is not requeued again."""
    restart_cost_s: Seconds = 2 * MINUTE_S
    """The progress that a restart is taken to cost."""
    partitions: tuple[str, ...] = ()
    """Partitions whose batch jobs are movable unless they say `movable=no`."""
    qos: tuple[str, ...] = ()
    """QoS whose batch jobs are movable unless they say `movable=no`."""


class Cycle(Section):
    max_changes: Annotated[int, Field(ge=1)] = 200
    """The most changes that one cycle makes."""
    command_timeout_s: Annotated[Seconds, Field(gt=0)] = 30
    """How long one Slurm command may take."""
    table_lifetime_s: Annotated[Seconds, Field(gt=0)] = 15 * MINUTE_S
    """How long the plugin trusts a table. After that it changes no job."""


class GpuTypeFacts(Section):
    speed: Annotated[Speed, Field(gt=0)] | None = None
    """Its speed on a typical job, a V100 being 1, in place of the catalogue's."""
    memory_gib: Annotated[float, Field(gt=0, le=1e6)] | None = None
    """The memory of one GPU, in place of the catalogue's."""


class Profile(Section):
    speeds: Annotated[dict[Name, Speed], Field(min_length=1)]
    """Speed by GPU type, in any one unit. A type that is missing or 0 cannot run the job."""


class Settings(Section):
    version: Literal[1] = 1
    paths: Paths = Paths()
    enable: Enable = Enable()
    shares: Shares = Shares()
    limits: Limits = Limits()
    admission: Admission = Admission()
    moves: Moves = Moves()
    cycle: Cycle = Cycle()
    gpu_types: dict[Name, GpuTypeFacts] = {}
    profiles: dict[Name, Profile] = {}

    def with_all_enabled(self) -> "Settings":
        return self.model_copy(update={"enable": Enable(**dict.fromkeys(Enable.model_fields, True))})
