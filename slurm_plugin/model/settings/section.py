"""What the sections of the settings file are made of."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from slurm_plugin.model.durations import parse_duration_s

MINUTE_S, HOUR_S = 60, 3600


def _seconds(value: object) -> object:
    return parse_duration_s(value) if isinstance(value, str) else value


Seconds = Annotated[int, BeforeValidator(_seconds), Field(ge=0, le=10**9, strict=True)]
Speed = Annotated[float, Field(ge=0, le=1e6, allow_inf_nan=False)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_.+-]{1,64}$")]
Fraction = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
    """In the file, a length of time has its unit in the value (`round = "15m"`) and not in the key."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        populate_by_name=True,
        use_attribute_docstrings=True,
        alias_generator=lambda name: name.removesuffix("_s"),
    )
