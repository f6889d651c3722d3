import pytest

from slurm_plugin.controller.apply.wording import action_row
from slurm_plugin.model.job import Steering
from slurm_plugin.model.plan import EditJob, SetLimit
from slurm_plugin.policy.diff.site_factors import LAST
from slurm_plugin.report.actions import failure_lines, print_outcomes
from slurm_plugin.state.outcome import Outcome, Result

AS_ASKED = Steering(None, 3600)
TYPES = ("a100", "v100", "t4")


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"types": TYPES, "preferred": 3}, "a100 then v100 then t4"),
        ({"types": TYPES, "preferred": 1}, "a100 then v100 or t4"),
        ({"types": TYPES}, "a100 or v100 or t4"),
        ({"types": ("a100",), "preferred": 1}, "only a100"),
        ({"gpu_type": "a100"}, "typed a100"),
    ],
)
def test_a_jobs_types_are_put_in_words(fields, words):
    assert action_row(EditJob("1", AS_ASKED, AS_ASKED._replace(**fields), ""))[1:3] == ("any type", words)


def test_thousands_of_edits_are_counted_and_the_limits_still_listed(capsys):
    edits = [EditJob(str(n), Steering("t4", 3600), AS_ASKED, "") for n in range(3000)]
    failures = [Outcome(edit, Result.FAILED, "refused") for edit in edits[:12]]
    limit = Outcome(SetLimit("lab-a", "t4", 0, None, ""), Result.DONE)
    print_outcomes([limit, *failures, *(Outcome(edit, Result.DONE) for edit in edits[12:])])
    *_, row, _, summary = lines = capsys.readouterr().out.splitlines()
    assert (len(lines), "limit lab-a t4" in row, "2,988 done, 12 failed" in summary) == (3, True, True)
    assert failure_lines(failures)[9:] == [
        "Could not edit job 9: refused",
        "2 more failed. `fairpack journal` has their causes.",
    ]


def test_the_site_factor_that_puts_a_job_last_is_put_in_words():
    row = action_row(EditJob("1", AS_ASKED, AS_ASKED._replace(site_factor=LAST), ""))
    assert row[1:3] == ("SiteFactor 0", "the lowest SiteFactor")
