"""What users can and cannot do to a controller that runs as a Slurm admin without root."""

import shlex

from testbed import ADMIN, wait_until

from tests.cluster.controller_site import MOVABLE, SWITCHES, ask, cycle, cycle_until, held_by, restarts

PUBLIC, METRICS = "/var/lib/fairpack/public", "/var/lib/fairpack/fairpack.prom"
HOSTILE = "$(touch pwned)`touch pwned`;'\" <script>\x1b[2J\n Priority=0 [fairpack{{7*7}}"


def steer(cluster):
    cluster.write_settings(f'{SWITCHES}[paths]\nmetrics = "{METRICS}"\n[moves]\nmin_run_time = "0s"\n')
    cluster.run("umask 0 && fairpack run", ADMIN)


def test_a_user_can_ask_why_but_can_write_only_reports(cluster):
    steer(cluster)
    job_id = cluster.submit("--gres=gpu:1 --hold")
    cycle(cluster)
    assert cluster.run("id -u", ADMIN).stdout.strip() != "0"
    assert "is held" in cluster.fairpack(f"why {job_id}", "user-b").stdout
    assert "is steering" in cluster.fairpack("status", "user-b").stdout

    writable = cluster.run("find /var/lib/fairpack /etc/fairpack /etc/slurm -writable", "user-b", check=False)
    assert writable.stdout.split() == [f"{PUBLIC}/reports"]
    cluster.run(f"echo mine > {PUBLIC}/reports/a", "user-a")
    for command in (f"ls {PUBLIC}/reports", f"rm -f {PUBLIC}/reports/a", "cat /var/lib/fairpack/state.db"):
        assert cluster.run(command, "user-b", check=False).returncode, command
    for command in ("run", "pause", "release", "journal"):
        refused = cluster.fairpack(command, "user-b", check=False)
        assert (refused.returncode, "Traceback" in refused.stderr) == (1, False), command
    assert ask(cluster, "status")["mode"] == "steering"

    cluster.run(
        f"cd {PUBLIC}/reports && mkdir -p b/c && mkfifo b.evidence && ln -s /etc/passwd c.evidence", "user-b"
    )
    assert "holds no valid profiles" in ask(cluster, "run")["notices"][0]
    assert sorted(cluster.run(f"ls {PUBLIC}/reports").stdout.split()) == ["a", "b"]
    assert "of user-b clutter" in cluster.fairpack("doctor", check=False).stdout


def test_an_edit_that_poses_as_the_controllers_does_not_shed_the_jobs_needs(cluster):
    steer(cluster)
    job_id = cluster.submit("--gres=gpu:1 --hold", "#FAIRPACK types=a100\ntrue")
    edit = f"scontrol update job {job_id} Features="
    assert cluster.run(f"{edit} AdminComment=x", "user-a", check=False).returncode
    cluster.run(f"{edit} Extra='[fairpack/1 movable=1]'", "user-a")
    assert cluster.show(job_id, "Feature") == "a100"


def test_hostile_text_stays_text_through_a_requeue_and_in_all_that_is_shown(cluster):
    steer(cluster)
    for kind in ("v100", "t4"):
        cluster.submit(f"--gres=gpu:{kind}:4 --nodes=2")
    cluster.submit("--gres=gpu:a100:4")
    text = shlex.quote(HOSTILE)
    cluster.run(f"mkdir {text}", "user-a")
    script = {"SCRIPT": f"#!/bin/sh\n#FAIRPACK profile={HOSTILE.replace(chr(10), '')}\n"}
    refusal = cluster.run('sbatch -G1 <<< "$SCRIPT"', "user-a", check=False, env=script).stderr
    assert "profile=$(touch cannot be understood" in refusal
    victim = cluster.submit(
        f"--gres=gpu:4 --job-name={text} --comment={text} --extra={text} --chdir={text} --output={text}",
        f'{MOVABLE}echo "attempt ${{SLURM_RESTART_COUNT:-0}}"; sleep 900',
    )
    cycle_until(cluster, lambda: held_by(cluster, "lab-a") == 24, "a full cluster")

    newcomer = cluster.submit("--gres=gpu:4", user="user-b")
    shown = cluster.fairpack("plan").stdout
    assert "$(touch pwned)" in shown
    cycle_until(cluster, lambda: held_by(cluster, "lab-b") == 4, "lab-b its four GPUs")
    assert restarts(cluster)[victim] == 1
    cluster.run(f"scancel {newcomer}")
    cycle_until(cluster, lambda: held_by(cluster, "lab-a") == 24, "the victim back")
    logs = f"cat {text}/{text} {text}/{text}.restart1"
    wait_until(
        lambda: cluster.run(logs, "user-a", check=False).stdout.count("attempt") == 2, what="both logs"
    )

    for command in ("journal", f"why {victim}", "snapshot", "status --html page.html", "release"):
        shown += cluster.fairpack(command).stdout
    files = cluster.read("page.html", ADMIN) + cluster.read(METRICS) + cluster.read(f"{PUBLIC}/table.txt")
    assert "\x1b" not in shown + files
    assert ("lab-a" in files, "<script" in files) == (True, False)
    assert cluster.run("find /home /tmp /var -name pwned", check=False).stdout == ""
