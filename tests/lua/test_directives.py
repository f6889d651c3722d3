"""#FAIRPACK lines as people type them, and the plugin's parsers held against their Python twins."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_plugin.model.errors import FairpackError
from slurm_plugin.model.job import Directives, Load, Strategy
from slurm_plugin.slurm.tag import read_tag
from submit.script import Script
from submit.wishes import PLUGIN_KEYS, read_wishes
from tests.lua.harness import Plugin


@pytest.fixture(scope="module")
def plugin(tmp_path_factory):
    return Plugin(tmp_path_factory.mktemp("plugin"))


def by_the_plugin(plugin, lines):
    """What reaches the controller, and what the owner is told."""
    plugin.messages.clear()
    job = plugin.submit(lines, tres_per_node="gres/gpu:t4:1")
    assert plugin.errors == []
    return read_tag(job.admin_comment or "").directives, plugin.messages


def rewritten_by_the_wrapper(lines):
    return read_wishes(Script.parse(f"#!/bin/sh\n{lines}\ntrue\n").directives, ()).directive()


@pytest.mark.parametrize(
    ("words", "meant"),
    [
        ("movable = no share =no", Directives(movable=False, share=False)),
        ("movable no share 0", Directives(movable=False, share=False)),
        ("--movable=false --fp-gpu-mem=1G", Directives(movable=False, gpu_mem_mib=1024)),
        ("movable, share", Directives(movable=True, share=True)),
        ("types=t4, v100,  a100, movable = no", Directives(types=("t4", "v100", "a100"), movable=False)),
        ('types="t4, v100" # share', Directives(types=("t4", "v100"))),
        ("movable=no\xa0share=no", Directives(movable=False, share=False)),
        ('setup="module load share now" movable dry-run', Directives(movable=True)),
    ],
)
def test_a_line_means_what_its_writer_meant_with_or_without_the_wrapper(plugin, words, meant):
    line = f"#FAIRPACK {words}"
    assert by_the_plugin(plugin, line) == (meant, [])
    assert by_the_plugin(plugin, rewritten_by_the_wrapper(line)) == (meant, [])


@pytest.mark.parametrize("words", ["movable=", "share = nope", 'share=""'])
def test_an_unclear_answer_is_never_taken_for_consent(plugin, words):
    directives, [message] = by_the_plugin(plugin, f"#FAIRPACK {words}")
    assert directives == Directives()
    assert "is ignored" in message
    with pytest.raises(FairpackError, match="yes or no"):
        rewritten_by_the_wrapper(f"#FAIRPACK {words}")


@pytest.mark.parametrize(
    "lines",
    [
        "#\n" * 1000 + "#FAIRPACK movable",
        "#" * 2**16 + "\n#FAIRPACK movable",
        "#FAIRPACK" + " " * 4080 + "movable=no",  # cut at the limit, it would say yes
    ],
    ids=["many lines", "many bytes", "long line"],
)
def test_a_line_beyond_the_limits_is_ignored_whole_and_its_owner_is_told(plugin, lines):
    directives, [message] = by_the_plugin(plugin, f"#FAIRPACK gpu-mem=1G\n{lines}")
    assert directives == Directives(gpu_mem_mib=1024)
    assert "over 4 KiB" in message


def test_no_job_can_make_others_wait_through_an_endless_grace(plugin):
    directives, [message] = by_the_plugin(plugin, "#FAIRPACK movable signal=USR1 grace=9000d")
    assert directives.movable is False
    assert "will not be moved" in message


def test_a_long_header_without_directives_draws_no_message(plugin):
    assert by_the_plugin(plugin, "# licence\n" * 9000) == (Directives(), [])


names = st.text("abz019_.+-", min_size=1, max_size=6)
speeds = st.integers(1, 9999).map(lambda hundredths: hundredths / 100)
sizes_mib = st.integers(1, 10**6)
wishes = st.builds(
    Directives,
    profile=st.none() | names,
    types=st.lists(names, max_size=3, unique=True).map(tuple),
    speeds=st.dictionaries(names, speeds, max_size=3).map(lambda by_type: tuple(by_type.items())),
    gpu_mem_mib=st.none() | sizes_mib,
    movable=st.none() | st.booleans(),
    share=st.none() | st.booleans(),
    signal=st.sampled_from([None, "USR1", "TERM"]),
    grace_s=st.integers(0, 3600),
    strategies=st.lists(
        st.builds(Strategy, names, sizes_mib, speeds), max_size=3, unique_by=lambda s: s.name
    ),
    spread_cost=st.none() | speeds,
    load=st.sampled_from([None, *Load]),
    planned=st.booleans(),
)


def in_order(directives):
    return directives._replace(
        types=set(directives.types), speeds=sorted(directives.speeds), strategies=tuple(directives.strategies)
    )


@settings(deadline=None)
@given(
    wishes,
    st.sampled_from(["{}={}", "{} = {}", '{}="{}"', "--{}='{}'"]),
    st.sampled_from([",", ", "]),
    st.sampled_from([" ", "\t", ", ", " \r\n  #FAIRPACK ", " # movable\n\n#FAIRPACK "]),
)
def test_any_wishes_reach_the_controller_however_they_are_spaced(plugin, meant, form, comma, gap):
    values = {
        "profile": meant.profile,
        "types": comma.join(meant.types),
        "speeds": comma.join(f"{name}:{speed}" for name, speed in meant.speeds),
        "GPU_MEM": meant.gpu_mem_mib and f"{meant.gpu_mem_mib}MiB",
        "movable": meant.movable,
        "share": meant.share,
        "signal": meant.signal,
        "grace": f"{meant.grace_s // 60}m{meant.grace_s % 60}s",
        "strategy": comma.join(f"{name}:{mib}M:{speed}" for name, mib, speed in meant.strategies),
        "spread-cost": meant.spread_cost,
        "load": meant.load,
        "planned": meant.planned,
    }
    lines = "#FAIRPACK " + gap.join(
        form.format(*word) for word in values.items() if word[1] not in (None, "")
    )
    for text in (lines, rewritten_by_the_wrapper(lines)):
        directives, messages = by_the_plugin(plugin, text)
        assert (in_order(directives), messages) == (in_order(meant), [])


pieces = st.sampled_from([*sorted(PLUGIN_KEYS), *"  ==,,\"'#:", "no", "1", "t4", "2G", "--", "\t", "é"])


@settings(deadline=None, max_examples=300)
@given(st.lists(pieces, max_size=8).map("".join), st.sampled_from(["movable", "types=t4", "profile"]))
def test_what_the_wrapper_accepts_the_plugin_reads_alike_or_speaks_of(plugin, rest, first):
    line = f"#FAIRPACK {first}{rest}"
    directives, messages = by_the_plugin(plugin, line)
    try:
        rewritten = rewritten_by_the_wrapper(line)
    except FairpackError:
        return
    if not messages:
        again, messages = by_the_plugin(plugin, rewritten)
        assert (in_order(again), messages) == (in_order(directives), [])
