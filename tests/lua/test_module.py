import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from slurm_plugin.model.cluster import GpuType, JobDefaults
from slurm_plugin.model.job import Directives, Load, Strategy
from slurm_plugin.model.table import Shape
from slurm_plugin.slurm.tag import read_tag
from tests.lua.harness import SHAPES, TYPES, Plugin, table_with

ONE_GPU = {"tres_per_node": "gres/gpu:1"}


@pytest.fixture
def plugin(tmp_path):
    plugin = Plugin(tmp_path)
    yield plugin
    assert plugin.errors == []


def tag_of(job):
    return read_tag(job.admin_comment or "")


@pytest.mark.parametrize(
    ("fields", "gpu_type"),
    [
        ({"tres_per_node": "gres/gpu:2"}, "a100"),
        ({"tres_per_node": "gres/gpu:3"}, "v100"),
        ({"tres_per_node": "gres/gpu:9"}, None),
        ({"tres_per_job": "gres/gpu:4"}, "a100"),
        ({"tres_per_job": "gres/gpu:4", "min_nodes": 1, "max_nodes": 1}, "v100"),
        ({"tres_per_job": "gres/gpu:4", "num_tasks": 1}, "v100"),
        ({"tres_per_job": "gres/gpu:9"}, "t4"),
        ({"tres_per_task": "gres/gpu=3", "num_tasks": 2}, "v100"),
        ({"tres_per_task": "gres/gpu=3", "num_tasks": 3}, "t4"),
        ({"tres_per_socket": "gres/gpu:5", "sockets_per_node": 1}, None),
        (ONE_GPU | {"min_nodes": 3}, None),
        (ONE_GPU | {"cpus_per_task": 17}, "v100"),
        (ONE_GPU | {"cpus_per_tres": "gres/gpu:40"}, "t4"),
        (ONE_GPU | {"min_mem_per_node": 65535}, "v100"),
        (ONE_GPU | {"min_mem_per_cpu": 20000, "cpus_per_task": 8}, "t4"),
        (ONE_GPU | {"min_mem_per_cpu": 4001, "shared": 0}, None),
        (ONE_GPU | {"features": "ib&ampere"}, "a100"),
        (ONE_GPU | {"features": "ib*1"}, None),
        (ONE_GPU | {"exc_nodes": "n[07]"}, "a100"),
        (ONE_GPU | {"exc_nodes": "n1", "min_nodes": 2}, None),
        *((ONE_GPU | {"exc_nodes": two}, None) for two in ("n1,m2", "n[1,5]", "r[1-2]n[3]", "n[a-b]")),
        (ONE_GPU | {"reservation": "course"}, None),
        (ONE_GPU | {"het_job_offset": 0}, None),
        (ONE_GPU | {"cron_job": True}, None),
        (ONE_GPU | {"partition": "new"}, None),
        (ONE_GPU | {"script": None, "immediate": 1}, None),
        ({"tres_per_node": "gres/gpu:1,gres/scratch:1"}, None),
        ({"tres_per_node": "gres/gpuram:4"}, None),
    ],
)
def test_a_job_gets_the_fastest_type_that_it_certainly_fits(plugin, fields, gpu_type):
    job = plugin.submit(**fields)
    assert tag_of(job).gave_type == gpu_type
    for field in (name for name in fields if name.startswith("tres_per")):
        assert job[field] == (fields[field].replace("gpu", f"gpu:{gpu_type}") if gpu_type else fields[field])


def test_the_partitions_defaults_count_where_the_job_says_nothing(plugin):
    plugin.publish(table_with(defaults=JobDefaults(mib_per_gpu=100_000)))
    assert tag_of(plugin.submit(**ONE_GPU)).gave_type == "v100"
    assert tag_of(plugin.submit(**ONE_GPU, min_mem_per_node=1000)).gave_type == "a100"


def test_in_a_partition_of_one_type_any_request_is_typed_and_keeps_its_other_resources(plugin):
    plugin.publish(table_with(SHAPES[2:]))
    job = plugin.submit(tres_per_node="gres/gpuram:no_consume:8G,gres/gpu", req_nodes="n5")
    assert job.tres_per_node == "gres/gpuram:no_consume:8G,gres/gpu:t4:1"


@pytest.mark.parametrize(("gpus", "gpu_type"), [(1, "v100"), (2, "t4")])
def test_an_interactive_job_gets_the_fastest_type_with_room(plugin, gpus, gpu_type):
    assert tag_of(plugin.submit(tres_per_node=f"gres/gpu:{gpus}", script=None)).gave_type == gpu_type
    assert gpu_type in plugin.messages[0]


@pytest.mark.parametrize(
    ("words", "gpu_type"),
    [
        ("types=t4,v100", "v100"),
        ("speeds=a100:1,t4:1.5", "t4"),
        ("profile=light", "t4"),
        ("profile=light speeds=v100:1", "v100"),
        ("profile=light gpu-mem=20G", "v100"),
        ("types=slice", "slice"),
        ("movable", "a100"),
        ("gpu-mem=81G", None),
    ],
)
def test_directives_narrow_and_order_the_types(plugin, words, gpu_type):
    types = TYPES | {"slice": GpuType("slice", 9.0, 40960, is_slice=True)}
    shapes = (*SHAPES, Shape("slice", gpus=7, nodes=1, cpus=8, memory_mib=1000))
    plugin.publish(table_with(shapes, types=types, profiles={"light": {"a100": 0, "v100": 1, "t4": 2}}))
    assert tag_of(plugin.submit(f"#FAIRPACK {words}", **ONE_GPU)).gave_type == gpu_type
    assert bool(plugin.messages) == (gpu_type is None)


@pytest.mark.parametrize(
    ("words", "is_told"),
    [("types=a100", True), ("gpu-mem=20G", True), ("gpu-mem=8G", False), ("movable", False)],
)
@pytest.mark.parametrize("fields", [{"req_nodes": "n1"}, {"reservation": "course"}, {"min_nodes": 3}])
def test_the_owner_is_told_if_an_untyped_job_may_start_against_its_lines(plugin, fields, words, is_told):
    assert tag_of(plugin.submit(f"#FAIRPACK {words}", **ONE_GPU, **fields)).gave_type is None
    assert ["name a type" in message for message in plugin.messages] == [True] * is_told


@pytest.mark.parametrize(
    ("lines", "directives"),
    [
        ("#FAIRPACK movable signal=sigusr2 grace=1m30s", Directives(movable=True, signal="USR2", grace_s=90)),
        (
            "#FAIRPACK\tmovable=No\r\n\n  #FAIRPACK grace=120 # gpu-mem=1G\r",
            Directives(movable=False, grace_s=120),
        ),
        ("#FAIRPACK gpu-mem=1.5GiB model=llama", Directives(gpu_mem_mib=1536)),
        ('#FAIRPACK speeds="t4:.5,a100:2"', Directives(speeds=(("a100", 2.0), ("t4", 0.5)))),
        ("#FAIRPACK share spread-cost=.3 load=Disk", Directives(share=True, spread_cost=0.3, load=Load.DISK)),
        (
            "#FAIRPACK share=no strategy=plain:30G:1,lean:512M:0.8",
            Directives(share=False, strategies=(Strategy("plain", 30720, 1), Strategy("lean", 512, 0.8))),
        ),
        ("##FAIRPACK movable\n#FAIRPACKED movable\necho\n#FAIRPACK movable", Directives()),
    ],
)
def test_the_controller_reads_the_directives_that_the_plugin_records(plugin, lines, directives):
    job = plugin.submit(lines, tres_per_node="gres/gpu:t4:1")
    assert (tag_of(job).directives, tag_of(job).gave_type, plugin.messages) == (directives, None, [])


@pytest.mark.parametrize(
    "word",
    [
        "gpu-mem=24",
        "speeds=a100:fast",
        "speeds=a100:1e999",
        "movable=maybe",
        "signal=KILL",
        "grace=",
        "types=a]",
        "strategy=plain:30G",
        "strategy=plain:30G:0",
        "strategy=a:1G:1,a:2G:1",
        "spread-cost=-1",
        "load=gpu",
    ],
)
def test_a_bad_directive_is_explained_and_the_job_goes_on(plugin, word):
    tag = tag_of(plugin.submit(f"#FAIRPACK {word}", **ONE_GPU))
    assert (tag.gave_type, tag.directives) == ("a100", Directives())
    assert f"{word} is ignored; write it like" in plugin.messages[0]


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], deadline=None)
@given(st.sampled_from(["profile", "types", "speeds", "gpu-mem", "signal", "strategy"]), st.text(), st.text())
def test_no_directive_breaks_the_plugin_or_forges_part_of_the_tag(plugin, key, before, after):
    job = plugin.submit(
        f"#FAIRPACK {key}={before}] [fairpack/1 site_factor=9{after}", tres_per_job="gres/gpu:t4:1"
    )
    assert tag_of(job)._replace(directives=Directives()) == read_tag("")
    assert plugin.errors == []


def test_the_sites_comment_is_kept_and_a_tag_inside_it_is_not(plugin):
    forged = "ticket 7 [fairpack/[fairpack/1]1 site_factor=9]"
    assert (
        plugin.submit(**ONE_GPU, admin_comment=forged).admin_comment == "ticket 7 [fairpack/1 gave_type=a100]"
    )


def test_a_damaged_table_is_logged_once_and_jobs_go_through(plugin):
    plugin.table_path.write_text(table_with().to_text().replace("speed=2.2", "speed=os.exit()"))
    assert [plugin.submit(**ONE_GPU).tres_per_node for _ in range(2)] == ["gres/gpu:1"] * 2
    assert "lacks a number" in plugin.errors.pop()


def test_an_error_inside_the_plugin_leaves_the_job_as_it_was(plugin):
    job = plugin.submit(**ONE_GPU, num_tasks=True)
    assert (job.tres_per_node, job.admin_comment) == ("gres/gpu:1", None)
    assert "left a job as it was" in plugin.errors.pop()


@pytest.mark.parametrize(
    ("command", "shares"),
    [
        ("srun python train.py --gpus 1", True),
        ("srun -n 1 -u python train.py --gres=gpu:1", True),
        ("srun --output=gpu.log -p gpu true", True),
        ("# srun --gpus=1 true\necho $SLURM_GPUS_ON_NODE", True),
        ("srun -n 1 --gres gpu:1 true", False),
        ("time srun $OPTIONS \\\n  --gpus-per-task=1 true", False),
        ("srun -G1 true", False),
        ("srun -n1 true; srun --gres=gpu:1 true", False),
        ('OPTIONS="--gres=gpu:1"\nsrun $OPTIONS true', False),
        ("#SBATCH --gres=gpu:1\nsrun $OPTIONS true --gamma 1", True),
        ("torchrun --nproc-per-node=${SLURM_GPUS_PER_NODE} train.py", False),
        ("echo $SLURM_GPUS", False),
    ],
)
def test_a_script_that_would_fail_on_shards_does_not_share_and_its_owner_is_told(plugin, command, shares):
    assert tag_of(plugin.submit(f"#FAIRPACK share\n{command}", **ONE_GPU)).directives.share is shares
    assert ["will not share" in message for message in plugin.messages] == [True] * (not shares)


def test_shards_become_a_gpu_only_while_fairpack_packs(plugin):
    shards = {"tres_per_node": "gres/shard:t4:3,gres/scratch:1"}
    assert plugin.submit(**shards).tres_per_node == shards["tres_per_node"]
    plugin.publish(table_with(packs=True))
    assert plugin.submit(**shards).tres_per_node == "gres/scratch:1,gres/gpu:t4:1"
    plugin.publish(table_with(packs=True, denying_qos=("normal",)))
    assert plugin.submit(**shards).tres_per_node == shards["tres_per_node"]


@pytest.mark.parametrize(
    ("words", "fields", "is_put_off"),
    [
        ("spread-cost=0.1", {"tres_per_job": "gres/gpu:4"}, True),
        ("spread-cost=0.1", ONE_GPU | {"min_nodes": 2}, True),
        ("spread-cost=0.09", {"tres_per_job": "gres/gpu:4"}, False),
        ("spread-cost=1", {"tres_per_job": "gres/gpu:4", "max_nodes": 1}, False),
        ("spread-cost=1", {"tres_per_node": "gres/gpu:4"}, False),
        ("load=disk", ONE_GPU, True),
        ("load=cpu", {}, True),
        ("load=cpu", {"begin_time": 5}, False),
        ("load=cpu", {"dependency": "afterok:1"}, False),
        ("load=cpu", {"priority": 0}, False),
        ("load=cpu", {"reservation": "course"}, False),
        ("load=cpu\n#SBATCH --deadline=now+1hour", {}, False),
        ("movable", {}, False),
    ],
)
def test_a_start_is_put_off_only_where_a_cycle_will_place_the_job(plugin, words, fields, is_put_off):
    assert plugin.submit(f"#FAIRPACK {words}", **fields).begin_time == fields.get("begin_time")
    plugin.publish(table_with(defers_loads=True, defers_spread_cost=0.1))
    job = plugin.submit(f"#FAIRPACK {words}", **fields)
    assert bool(tag_of(job).deferred_until_s) == is_put_off
    assert job.begin_time == (tag_of(job).deferred_until_s or fields.get("begin_time"))
