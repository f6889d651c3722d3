from click.testing import CliRunner

from slurm_plugin.cli.main import main


def test_a_name_that_the_locale_cannot_print_is_escaped(tmp_path):
    problem = tmp_path / "problem.json"
    problem.write_text('{"capacity": {"t4": 1}, "tenants": [{"name": "\\u03a9-lab", "speedup": {"t4": 1}}]}')
    result = CliRunner(charset="latin-1").invoke(main, ["shares", str(problem)])
    assert (result.exit_code, "\\u03a9-lab" in result.output) == (0, True)
