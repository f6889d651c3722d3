"""What machines cost, for `fairpack advise`."""

from typing import Annotated

from pydantic import Field

from slurm_plugin.model.settings.section import Name, Section


class Instance(Section):
    gpu_type: Name
    """The GPUs of a machine that is paid for whole, such as a cloud's instance type."""
    gpus: Annotated[int, Field(ge=1, le=1024)]
    """How many it has."""
    price_per_hour: Annotated[float, Field(ge=0, le=1e9, allow_inf_nan=False)]
    """What the whole machine costs, however few of its GPUs a job uses."""
    network_gbit: Annotated[float, Field(gt=0, le=1e6)] | None = None
    """Its network, for the planner's estimates."""
