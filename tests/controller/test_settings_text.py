import re
import runpy
import tomllib
from pathlib import Path

from slurm_plugin.cli.main import COMMANDS
from slurm_plugin.controller.settings_text import settings_toml
from slurm_plugin.model.cluster import GpuType
from slurm_plugin.model.settings import Limits, Moves, Settings

DOCS = Path(__file__).parents[2] / "docs"
TYPES = {"a100": GpuType("a100", 2.2, 40960), "1g.5gb": GpuType("1g.5gb")}


def test_a_written_file_loads_as_the_settings_that_it_was_made_from():
    settings = Settings(limits=Limits(on="association"), moves=Moves(min_run_time_s=3661, qos=('a"b',)))
    assert Settings.model_validate(tomllib.loads(settings_toml(settings, TYPES))) == settings


def test_the_commented_keys_are_valid_and_show_the_defaults():
    uncommented = re.sub(r"(?m)^# (?=\[|\S+ = [^.])", "", settings_toml(Settings(), TYPES))
    loaded = Settings.model_validate(tomllib.loads(uncommented))
    assert (loaded.gpu_types["a100"].memory_gib, set(loaded.profiles["example"].speeds)) == (40, set(TYPES))
    assert loaded.model_copy(update={"gpu_types": {}, "profiles": {}, "instances": {}}) == Settings()


def test_the_reference_and_the_example_match_the_settings_model():
    for path, text in runpy.run_path(str(DOCS / "generate.py"))["generated_files"]().items():
        assert path.read_text() == text, "Run `python docs/generate.py`."


def test_the_reference_lists_every_command():
    reference = (DOCS / "reference.md").read_text()
    assert [command for command in COMMANDS if f"| `{command}" not in reference] == []
