"""Where jobs' speeds come from."""

from typing import Annotated

from pydantic import Field

from slurm_plugin.model.settings.section import Name, Section, Speed


class Learning(Section):
    pass


class Profile(Section):
    speeds: Annotated[dict[Name, Speed], Field(min_length=1)]
    """Speed by GPU type, in any one unit. A type that is missing or 0 cannot run the job."""
