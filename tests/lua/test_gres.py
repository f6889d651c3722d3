"""The plugin and the controller must read and rewrite a request alike."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_plugin.model.words import quote
from slurm_plugin.slurm.gres import gpus_by_type, parse_gres, retyped
from slurm_plugin.slurm.values import format_hostlist
from tests.lua.harness import UNSET, Plugin

type_names = st.from_regex(r"[a-z0-9_.-]{0,8}[a-f][a-z0-9_.-]{0,8}", fullmatch=True)
others = st.lists(st.sampled_from(["cpu=4", "gres/gpuram:no_consume:48G", "gres/gpu_mem:2"]), max_size=2)


@pytest.fixture(scope="module")
def lua(tmp_path_factory):
    return Plugin(tmp_path_factory.mktemp("plugin")).lua


@st.composite
def requests(draw):
    gpu_type, count = draw(st.none() | type_names), draw(st.none() | st.integers(1, 999))
    entry = draw(st.sampled_from(["gpu", "gres:gpu", "gres/gpu"]))
    entry += f":{gpu_type}" if gpu_type else ""
    entry += f"{draw(st.sampled_from(':='))}{count}" if count else ""
    return ",".join([*draw(others), entry, *draw(others)]), gpu_type, count or 1


@given(requests(), st.none() | type_names)
def test_a_request_is_counted_and_retyped_as_the_controller_does_it(lua, asked, new_type):
    (text, gpu_type, count), gres = asked, lua.eval('require("fairpack.gres")')
    fields = lua.table(tres_per_node=text)
    request = gres.parse(fields)
    assert {request.type: request.tres_per_node} == gpus_by_type(parse_gres(text)) == {gpu_type: count}
    assert gres.retyped(fields, new_type).tres_per_node == retyped(text, new_type)


@given(st.text())
def test_any_text_is_quoted_as_the_controller_quotes_it(lua, text):
    words = lua.eval('require("fairpack.words")')
    assert words.quote(text) == quote(text)
    assert words.unquote(quote(text)) == text


@given(st.frozensets(st.from_regex(r"(gpu|r[12]n|a-)[0-9]{0,3}", fullmatch=True), min_size=1))
def test_excluded_nodes_are_counted_as_the_controller_lists_them(lua, names):
    job = lua.table(**UNSET, exc_nodes=format_hostlist(names))
    needs = lua.eval('require("fairpack.needs")')
    assert needs.of_submission(job, lua.table()).excluded_nodes == len(names)


@pytest.mark.parametrize(("field", "item"), [("features", "ib"), ("prefer", "ib"), ("partition", "gpu")])
def test_a_job_with_an_endless_list_of_choices_is_left_to_the_controller(tmp_path, field, item):
    plugin = Plugin(tmp_path)
    jobs = [plugin.submit(tres_per_node="gres/gpu:1", **{field: ",".join([item] * n)}) for n in (9, 999)]
    assert ([job.tres_per_node for job in jobs], plugin.errors) == (["gres/gpu:a100:1", "gres/gpu:1"], [])
