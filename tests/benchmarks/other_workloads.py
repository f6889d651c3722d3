"""Workloads that the policy was not tuned on, drawn from public traces and speed tables."""

import csv
import math
import random
from collections import defaultdict
from dataclasses import astuple

from slurm_plugin.sim.scenario import JobSpec, NodeSpec, Scenario
from slurm_plugin.sim.scenario_files import JOB_COLUMNS
from slurm_plugin.sim.workload import SPEEDS

DAY_S = 86400
JOBS, DAYS = 700, 4

# The trace, the first day taken from it, the speed table, and the offered load over the cluster's throughput.
RECIPES = {
    "philly-late": ("philly_oct", 16, "gavel", 1.0),
    "philly-late-full": ("philly_oct", 16, "built-in", 1.6),
    "philly-middle": ("philly_oct", 10, "built-in", 0.8),
    "helios": ("helios_venus_a", 2, "gavel", 1.3),
    "alibaba": ("alibaba2023_a", 6, "built-in", 1.2),
}


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def gavel_speeds(data):
    rates = defaultdict(dict)
    for row in rows(data / "solo_throughput.csv"):
        if row["gpus"] == "1" and float(row["steps_per_s"]):
            rates[f"{row['model']}-{row['batch_size']}"][row["gpu_type"]] = float(row["steps_per_s"])
    return {
        name: {u: rate / by_type["v100"] for u, rate in by_type.items()} for name, by_type in rates.items()
    }


def gavel_pair_speeds(data):
    pairs = defaultdict(lambda: defaultdict(dict))
    for row in rows(data / "pair_throughput.csv"):
        if row["feasible"] == "1":
            one, other = (f"{row[f'model_{side}']}-{row[f'batch_size_{side}']}" for side in "ab")
            pairs[row["gpu_type"]][one][other] = float(row["rel_a"])
    return pairs


def build(data, name):
    trace, first_day, table, load = RECIPES[name]
    chance, speeds = random.Random(name), gavel_speeds(data) if table == "gavel" else SPEEDS
    usable = [
        row
        for row in rows(data / "traces" / f"{trace}.csv")
        if 0 <= float(row["arrival_s"]) - first_day * DAY_S < DAYS * DAY_S
        and 300 <= float(row["duration_s"]) <= DAY_S
        and row["gpus"] in ("1", "2", "4", "8")
    ]
    profiles, jobs = defaultdict(lambda: chance.sample(sorted(speeds), 2)), []
    for row in chance.sample(usable, min(JOBS, len(usable))):
        account = row["user"] or row["tenant"] or f"group-{chance.randrange(4)}"
        gpus, duration_s, profile = (
            int(row["gpus"]),
            float(row["duration_s"]),
            chance.choice(profiles[account]),
        )
        limit_s = math.ceil(duration_s / min(speeds[profile].values()) * chance.uniform(1.2, 4) / 3600) * 3600
        arrival_s = float(row["arrival_s"]) - first_day * DAY_S
        jobs.append(
            JobSpec(
                row["job_id"],
                arrival_s,
                account,
                gpus,
                max(gpus // 4, 1),
                profile,
                duration_s,
                limit_s,
                chance.random(),
            )
        )
    types = sorted({gpu_type for by_type in speeds.values() for gpu_type in by_type})
    offered_gpus = sum(job.gpus * job.duration_s for job in jobs) / (DAYS * DAY_S)
    one_of_each = sum(4 * speeds[job.profile].get(u, 0) for job in jobs for u in types) / len(jobs)
    count = max(round(offered_gpus / load / one_of_each), 2)
    nodes = tuple(NodeSpec(f"{u}-{n}", u, 4) for u in types for n in range(count))
    return Scenario(
        nodes, tuple(jobs), speeds, pair_speeds=gavel_pair_speeds(data) if table == "gavel" else {}
    )


def save(scenario, folder):
    folder.mkdir()
    speeds = [(name, u, speed) for name, by_type in scenario.speeds.items() for u, speed in by_type.items()]
    pairs = [
        (u, name, other, kept)
        for u, table in scenario.pair_speeds.items()
        for name, row in table.items()
        for other, kept in row.items()
    ]
    for name, table in {
        "cluster": [("node", "gpu_type", "gpus"), *(astuple(node)[:3] for node in scenario.nodes)],
        "jobs": [JOB_COLUMNS, *(astuple(job)[: len(JOB_COLUMNS)] for job in scenario.jobs)],
        "speeds": [("profile", "gpu_type", "speed"), *speeds],
        "pairs": [("gpu_type", "profile", "partner_profile", "speed_kept"), *pairs],
    }.items():
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows(table)
    return folder
