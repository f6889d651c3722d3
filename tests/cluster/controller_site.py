"""What the controller's tests on real Slurm share."""

import json
from collections import Counter

from testbed import wait_until

PROFILES = """
[profiles.gains-much.speeds]
a100 = 4
v100 = 1.5
t4 = 1
[profiles.gains-little.speeds]
a100 = 1.2
v100 = 1.1
t4 = 1
"""
SWITCHES = "[enable]\nlimits = true\ngres_edits = true\nordering = true\nrequeues = true\n"
CAPPED = '[admission]\nmax_borrow = "30d"\n'  # under which cycles write limits as well as an order
MOVABLE = "#FAIRPACK movable=yes\n"
SLEEP = "sleep 900"


def install(cluster, on="qos", **changes):
    """Every switch on, and one cycle run so that the plugin has its table."""
    cluster.configure(**changes)
    cluster.write_settings(f'{SWITCHES}[limits]\non = "{on}"\n[moves]\nmin_run_time = "0s"\n{PROFILES}')
    cycle(cluster)


def add_settings(cluster, toml):
    cluster.write_settings(cluster.read("/etc/fairpack/fairpack.toml") + toml)


def cycle(cluster):
    return ask(cluster, "run")["actions"]


def ask(cluster, command, **options):
    return json.loads(cluster.fairpack(f"{command} --format json", **options).stdout)


def cycle_until(cluster, condition, what, cycles=3):
    """Cycles, each followed by time for Slurm to act on it, until the condition holds."""
    for _ in range(cycles):
        cycle(cluster)
        try:
            return wait_until(condition, 8)
        except TimeoutError:
            continue
    raise AssertionError(f"{cycles} cycles did not bring {what}.\n{describe(cluster)}")


def describe(cluster):
    queue = "squeue -r -O JobArrayID:8,Account:8,State:10,Reason:18,tres-per-node:18,NodeList:6,PriorityLong"
    queue += ",Feature:40,TimeLimit"
    return cluster.run(queue).stdout + cluster.fairpack("journal -n 100").stdout


def submit_many(cluster, count, options="--gres=gpu:1", script=SLEEP, user="user-a"):
    command = f'for _ in $(seq {count}); do sbatch --parsable {options} <<< "$SCRIPT"; done'
    return cluster.run(command, user, env={"SCRIPT": f"#!/bin/bash\n{script}"}).stdout.split()


def in_use(cluster):
    """GPUs by account and type, from Slurm's own record."""
    gpus = Counter()
    for account, state, tres in cluster.queue("Account", "State", "tres-alloc").values():
        for name, count in (entry.split("=") for entry in tres.split(",") if state == "RUNNING"):
            if name.startswith("gres/gpu:"):
                gpus[account, name.removeprefix("gres/gpu:")] += int(count)
    return gpus


def held_by(cluster, account):
    return sum(gpus for (holder, _), gpus in in_use(cluster).items() if holder == account)


def await_full(cluster):
    wait_until(lambda: in_use(cluster).total() == 24, what="all 24 GPUs in use")


def fill(cluster):
    """With one job of lab-c's on each type."""
    jobs = [
        cluster.submit(f"--gres=gpu:{kind}:4 --nodes=2", user="user-c") for kind in ("a100", "v100", "t4")
    ]
    await_full(cluster)
    return jobs


def site_factors(cluster):
    return set(map(int, cluster.run("sprio -h -o %S").stdout.split()))


def traces(cluster, job_ids):
    """Of jobs that were submitted with an untyped --gres and -t 30, whatever else they now have."""
    found = {}
    for job in json.loads(cluster.run("squeue --json").stdout)["jobs"]:
        array, task = job["array_job_id"]["number"], job["array_task_id"]
        job_id = f"{array}_{task['number'] if task['set'] else job['array_task_string']}" if array else None
        fields = {name: job[name] for name in ("features", "extra", "admin_comment")}
        fields["type"] = job["tres_per_node"].count(":") > 1 and job["tres_per_node"]
        fields["minutes"] = job["time_limit"]["number"] != 30 and job["time_limit"]["number"]
        is_asked_for = any(str(array or job["job_id"]) == each.partition("_")[0] for each in job_ids)
        if is_asked_for and (not task["set"] or job_id in job_ids) and any(fields.values()):
            found[job_id or str(job["job_id"])] = {name: value for name, value in fields.items() if value}
    return found


def notes(cluster):
    """Those that fairpack keeps beside its limits."""
    listing = "sacctmgr -nP show qos format=Description; sacctmgr -nP show assoc format=Comment"
    return [line for line in cluster.run(listing).stdout.splitlines() if "[fairpack" in line]


def restarts(cluster):
    return {job_id: int(count) for job_id, (count,) in cluster.queue("RestartCnt").items()}


def limits(cluster):
    """Every GrpTRES, on QoS and on associations, as sacctmgr prints it."""
    listing = "sacctmgr -nP show qos format=Name,GrpTRES; sacctmgr -nP show assoc format=Account,User,GrpTRES"
    return {line for line in cluster.run(listing).stdout.split() if not line.endswith("|")}
