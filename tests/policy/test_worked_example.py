"""docs/how-it-decides.md gives the policy's real weights, and its worked `why` is real and adds up."""

import math
import re
from dataclasses import replace
from pathlib import Path

import pytest

from slurm_plugin.model.plan import Deficit
from slurm_plugin.policy import weights
from slurm_plugin.report.priority import conclusions, priority_sheet
from tests.policy.builders import HOUR_S, NOW_S, after_account_runs, cluster, filling, job, plan

PAGE = (Path(__file__).parents[2] / "docs/how-it-decides.md").read_text()
NODES = ["a100-1", "a100-2", "v100-1", "v100-2"]
MODEST = {"profile": "modest"}


def explanation():
    snapshot = cluster(
        *filling("a", "lab-a", NODES[:3], user="ann"),
        *filling("b", "lab-b", NODES[3:], user="bo"),
        job(41, "lab-a", user="ann", says={"profile": "hungry"}),
        job(42, "lab-b", 2, user="bo", eligible_s=NOW_S - 5 * HOUR_S, says=MODEST),
        *(job(number, "lab-b", 2, user="cy", says=MODEST) for number in (43, 44)),
        nodes=NODES,
    )
    snapshot = replace(snapshot, jobs=tuple(replace(one, submitted_s=0) for one in snapshot.jobs))
    gpu_s = 40 * HOUR_S
    deficits = {"lab-a": Deficit(-gpu_s, -gpu_s), "lab-b": Deficit(gpu_s, gpu_s)}
    return plan(snapshot, replace(after_account_runs(lab_a=2, lab_b=6), deficits=deficits)).explain()["42"]


def test_the_page_shows_what_why_says():
    sentence, ranking = explanation()
    headers, rows, _ = priority_sheet("42", ranking)
    lines = [sentence, *map(" ".join, [headers, *rows]), *conclusions(ranking)]
    shown = re.search(r"(?s)\$ fairpack why 42\n(.*?)```", PAGE)[1]
    assert shown.replace("─", "").split() == " ".join(lines).split()


def test_the_sums_by_hand_give_the_jobs_terms():
    sums = re.findall(r"(?m)^\| [\w ]+ \| `(.+)` \| ([-+][\d.]+) \|$", PAGE)
    as_python = str.maketrans({"\N{MINUS SIGN}": "-", "\N{MULTIPLICATION SIGN}": "*", "²": "**2"})
    terms = pytest.approx(explanation().ranking.priority.terms, abs=0.01)
    assert tuple(eval(formula.translate(as_python), {"ln": math.log}) for formula, _ in sums) == terms
    assert tuple(float(result) for _, result in sums) == terms


def test_the_formulas_have_the_weights_of_the_code():
    text = PAGE.replace("\N{MULTIPLICATION SIGN}", "x")
    places = {
        "GPU_POWER": "{:g} x ln(GPUs)",
        "AGEING_S": "time waited / {:g} h",
        "TYPE_WEIGHT": "= {:g} x ln(cost",
        "SHARE_WEIGHT": "({:g} x ln((share",
        "DEFICIT_WEIGHT": "+ {:g} x lag",
        "USER_PART": "= {:g} x F",
        "CLEARLY_SOONER": "{:g} x (time until its best finish",
        "PREEMPTION_MARGIN": "Higher by {:g}.",
        "RESTART_CHARGE": "is {:g} times `moves.restart_cost`",
        "PACKING_URGENCY": "exp({:g} x",
        "TYPICAL_RUN_S": "x max({:g} h, done)) /",
        "WEAK_EVIDENCE": "or else {:g})",
        "BATCH_SPAN_S": "submissions / {:g} h",
    }
    values = {name: value for name, value in vars(weights).items() if name.isupper() and name != "HOUR_S"}
    shown = (places[name].format(x / HOUR_S if name.endswith("_S") else x) for name, x in values.items())
    assert [phrase for phrase in shown if phrase not in text] == []
