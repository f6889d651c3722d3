import subprocess
from dataclasses import replace

import pytest

from slurm_plugin.controller.doctor import check_names, check_time_limits
from slurm_plugin.controller.feature_checks import check_features
from slurm_plugin.controller.finding import Level
from slurm_plugin.controller.hook_checks import check_hooks
from slurm_plugin.controller.host_checks import check_folders, check_plugin
from slurm_plugin.controller.slurm_checks import check_slurm, fitting_limits
from slurm_plugin.model.cluster import Node
from slurm_plugin.model.settings import Limits, Profile, Settings
from slurm_plugin.slurm.site import Association, Config, QosRecord, Site

CONFIG = {
    "slurm_version": "24.11.5",
    "clustername": "lab",
    "accountingstoragetres": "cpu,gres/gpu,gres/gpu:a100",
    "accountingstorageenforce": "associations,limits",
    "selecttype": "select/cons_tres",
    "prioritytype": "priority/multifactor",
    "jobfileappend": "1",
}
MEMBER = Association("lab-a", "user-a", allowed_qos=("normal", "fp-lab-a"), default_qos="fp-lab-a")
READY = Site(
    config=Config(CONFIG),
    user="fairpack",
    admin_level="Administrator",
    qos={name: QosRecord(name) for name in MEMBER.allowed_qos},
    associations=(replace(MEMBER, user=""), MEMBER),
    partition_qos={},
    gpus_by_type={"a100": 8},
    untyped_gpu_nodes=(),
)
TYPED = {"gres/gpu:a100": 4}


def configured(**values):
    return replace(READY, config=Config(CONFIG | values))


def with_qos(name, site=READY, **fields):
    return replace(site, qos={**site.qos, name: QosRecord(name, **fields)})


def with_member(**fields):
    return replace(READY, associations=(READY.associations[0], replace(MEMBER, **fields)))


def troubles(findings):
    return [
        f"{f.level}: {f.text} {' '.join(f.commands + f.slurm_conf)}" for f in findings if f.level != Level.OK
    ]


@pytest.mark.parametrize("on", ["qos", "association"])
def test_a_ready_site_has_no_trouble(on):
    assert troubles(check_slurm(READY, Settings(limits=Limits(on=on)))) == []


@pytest.mark.parametrize(
    ("site", "level", "words"),
    [
        (configured(slurm_version="22.05.8"), "fail", "Slurm 22.05"),
        (replace(READY, admin_level="Operator"), "fail", "AdminLevel=Admin"),
        (configured(accountingstoragetres="cpu,license/x"), "fail", "=cpu,license/x,gres/gpu,gres/gpu:a100"),
        (configured(accountingstorageenforce="qos"), "fail", "AccountingStorageEnforce=qos,limits"),
        (configured(prioritytype="priority/basic"), "fail", "PriorityType=priority/multifactor"),
        (configured(preemptmode="CANCEL", preempttype="preempt/qos"), "warn", "is lost"),
        (configured(jobfileappend="0"), "warn", "JobFileAppend=1"),
        (with_qos("fp-lab-a", flags=frozenset({"DenyOnLimit"})), "fail", "Flags-=DenyOnLimit"),
        (
            with_qos("p", replace(READY, partition_qos={"gpu": "p"}), group_limits=TYPED),
            "warn",
            "in place of",
        ),
        (with_member(default_qos="normal"), "fail", "modify user where name=user-a account=lab-a"),
        (with_member(allowed_qos=("fp-lab-a", "high")), "warn", "can choose the QoS high"),
        (replace(READY, untyped_gpu_nodes=("n7",)), "warn", "n7 have no type"),
        (replace(READY, allow_qos={"cpu": frozenset({"normal"})}), "fail", "AllowQos of the partition cpu"),
    ],
)
def test_each_missing_precondition_is_found_with_its_fix(site, level, words):
    [trouble] = troubles(check_slurm(site, Settings()))
    assert trouble.startswith(level)
    assert words in trouble


@pytest.mark.parametrize(
    ("site", "on"),
    [
        (READY, "qos"),
        (with_qos("high", with_member(allowed_qos=("normal", "high"))), "association"),
        (with_qos("normal", max_wall_s=3600), "association"),
        (replace(READY, allow_qos={"cpu": frozenset({"normal"})}), "association"),
    ],
)
def test_a_sites_own_qos_is_never_replaced(site, on):
    assert fitting_limits(site).on == on


def test_a_slip_in_a_profiles_type_is_found(fake):
    settings = Settings(profiles={"vision": Profile(speeds={"A100": 2, "t4": 1})})
    [trouble] = troubles(check_names(fake.read(), settings))
    assert 'profiles.vision.speeds names "A100"' in trouble
    assert 'Did you mean "a100"?' in trouble


def test_a_max_time_that_keeps_jobs_off_a_slower_type_is_found(fake):
    snapshot = fake.read()
    assert list(check_time_limits(snapshot, Settings())) == []
    snapshot = replace(
        snapshot, partitions={"gpu": replace(snapshot.partitions["gpu"], max_time_s=22 * 3600)}
    )
    [trouble] = troubles(check_time_limits(snapshot, Settings()))
    assert "over 5h is kept off t4" in trouble
    assert list(check_time_limits(snapshot, Settings(admission={"time_limits_cover": "slowest"}))) == []


def test_a_folder_that_others_can_write_is_refused(settings):
    settings.paths.publish.mkdir()
    settings.paths.publish.chmod(0o777)
    assert any("could forge" in trouble for trouble in troubles(check_folders(READY, settings)))


def test_a_sites_own_job_submit_script_is_never_overwritten(tmp_path):
    (tmp_path / "job_submit.lua").write_text("-- fairpack one day\nfunction slurm_job_submit() end")
    findings = list(check_plugin(configured(slurm_conf=f"{tmp_path}/slurm.conf"), Settings()))
    assert any("does not call fairpack" in trouble for trouble in troubles(findings))
    assert not any("job_submit.lua" in command for finding in findings for command in finding.commands)


PACKING = Settings(enable={"packing": True}).with_all_enabled()


def sharing_site(shards=16, **values):
    node = Node("n1", {"a100": 8}, {"a100": 8}, shards_per_gpu=shards)
    return replace(configured(**{"grestypes": "gpu,shard"} | values), nodes=(node,))


@pytest.mark.parametrize(
    ("site", "settings", "words"),
    [
        (sharing_site(8), PACKING, "`Name=shard Count=128`"),
        (sharing_site(grestypes="gpu"), PACKING, "GresTypes=gpu,shard"),
        (sharing_site(selecttypeparameters="CR_CORE,LL_SHARED_GRES"), PACKING, "Parameters=CR_CORE"),
        (sharing_site(), Settings(enable={"packing": True}), "does nothing without enable.limits"),
        (READY, Settings(enable={"consolidation": True}).with_all_enabled(), "topology/tree"),
        (READY, Settings(enable={"credits": True}).with_all_enabled(), "credits.source is not set"),
    ],
)
def test_what_a_switch_needs_is_checked_only_while_it_is_on(fake, site, settings, words):
    assert list(check_features(site, fake.read(), Settings())) == []
    [trouble] = troubles(check_features(site, fake.read(), settings))
    assert words in trouble


def test_the_printed_commands_make_hooks_that_then_pass(tmp_path):
    settings = Settings(enable={"packing": True}, mps={"enable": True})
    values = {"slurm_conf": f"{tmp_path}/slurm.conf"}
    for finding in list(check_hooks(Config(dict(values)), settings, "/bin/true")):
        subprocess.run(" && ".join(finding.node_commands), shell=True, check=True)
        key, path = finding.slurm_conf[0].split("=")
        values[key.lower()] = path
    assert [finding.level for finding in check_hooks(Config(values), settings, "/bin/true")] == [Level.OK] * 3
    for variables, unsets in (({"SLURM_SHARDS_ON_NODE": "1"}, True), ({}, False)):
        printed = subprocess.check_output(values["taskprolog"], env=variables, text=True)
        assert ("unset SLURM_GPUS\n" in printed) == unsets

    (tmp_path / "prolog.sh").write_text("#!/bin/sh\n# fairpack node prolog\n")
    [trouble] = troubles(check_hooks(Config(values), settings, "/bin/true"))
    assert "add to the Prolog" in trouble
