"""An admin's first day: from stock Slurm to a cluster that fairpack steers, and back."""

import re

from testbed import ADMIN, wait_until

from tests.cluster.controller_site import ask, await_full, cycle, limits, submit_many


def make_stock(cluster):
    cluster.configure(
        plugin=False, settings={"AccountingStorageTRES": "gres/gpu", "AccountingStorageEnforce": "qos"}
    )
    cluster.run(
        "sacctmgr -i modify account lab-a,lab-b,lab-c set DefaultQOS=-1 && "
        "sacctmgr -i modify account lab-a,lab-b,lab-c set QOS=normal && "
        "sacctmgr -i delete qos name=fp-lab-a,fp-lab-b,fp-lab-c && "
        f"sacctmgr -i modify user {ADMIN} set AdminLevel=None && "
        "rm -r /var/lib/fairpack /etc/slurm/fairpack* /etc/slurm/job_submit.lua"
    )


def follow(cluster, printed):
    """Do each step as its heading says."""
    for heading, block in re.findall(r"(?m)^\d\. (.*)\n\n((?:    .*\n)+)", printed):
        lines = [line.strip() for line in block.splitlines()]
        if "slurm.conf" in heading:
            assert "Have Slurm read them" in printed
            cluster.configure(settings=dict(line.split("=", 1) for line in lines))
        elif "cron.d" in heading:
            assert [line.split()[5:8] for line in lines[1:]] == [
                [ADMIN, "/usr/local/bin/fairpack", command] for command in ("run", "release")
            ]
        elif "Have Slurm read them" not in heading:
            cluster.run(" && ".join(lines), "root" if "as root" in heading else ADMIN)


def test_following_init_satisfies_doctor_and_nothing_changes_until_a_switch_is_on(cluster):
    make_stock(cluster)
    printed = cluster.fairpack("init").stdout
    assert "a QoS for each account" in printed
    assert cluster.fairpack("doctor", check=False).stdout.count("FAIL") >= 7
    follow(cluster, printed)

    for kind in ("a100", "v100", "t4"):
        cluster.submit(f"--gres=gpu:{kind}:4 --nodes=2", user="user-c")
    await_full(cluster)
    waiting = [job for user in ("user-a", "user-b") for job in submit_many(cluster, 4, user=user)]
    assert cluster.show(waiting[0], "QOS") == "fp-lab-a"
    assert cycle(cluster) == []
    assert {finding["level"] for finding in ask(cluster, "doctor")["findings"]} == {"ok"}
    assert (cluster.show(waiting[0], "tres-per-node"), limits(cluster)) == ("gres/gpu:1", set())
    assert "only observes" in cluster.fairpack("status", "user-a").stdout

    cluster.run("sed -i '/^\\[enable/,/^$/s/= false/= true/' /etc/fairpack/fairpack.toml", ADMIN)
    assert {action["kind"] for action in cycle(cluster)} == {"limit", "edit"}
    assert limits(cluster)
    assert re.fullmatch(r"gres/gpu:\w+:1", cluster.show(cluster.submit("--gres=gpu:1"), "tres-per-node"))

    cluster.fairpack("pause")
    assert (cycle(cluster), limits(cluster)) == ([], set())
    cluster.run("scancel --user=user-c")
    wait_until(lambda: set(cluster.queue("State").values()) == {("RUNNING",)}, what="stock Slurm to go on")


def test_init_leaves_a_sites_own_qos_alone_and_doctor_warns_of_preemption_that_cancels(cluster):
    cluster.configure(settings={"PreemptType": "preempt/qos", "PreemptMode": "CANCEL"})
    cluster.run("sacctmgr -i add qos high Priority=10 && sacctmgr -i modify account lab-a set QOS+=high")
    assert "QOS" not in cluster.fairpack("init").stdout
    assert 'on = "association"' in cluster.read("/etc/fairpack/fairpack.toml")
    assert "PreemptMode is CANCEL" in cluster.fairpack("doctor", check=False).stdout
