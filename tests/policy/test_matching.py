import networkx as nx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_plugin.policy.matching import heaviest_matching

ends = st.tuples(
    st.sampled_from([f"node{n}" for n in range(8)]), st.sampled_from([str(n) for n in range(12)])
)
graphs = st.dictionaries(ends, st.integers(-50, 100).map(lambda weight: weight / 100), max_size=60)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(graphs)
def test_it_is_a_matching_as_heavy_as_networkxs_optimum(weights):
    found = heaviest_matching(weights)
    graph = nx.Graph([(*edge, {"weight": weight}) for edge, weight in weights.items()])
    assert nx.is_matching(graph, set(found))
    optimum = sum(graph.edges[edge]["weight"] for edge in nx.max_weight_matching(graph))
    assert sum(weights[edge] for edge in found) == pytest.approx(optimum)


def test_it_gives_up_the_best_edge_for_two_good_ones():
    assert heaviest_matching({("a", "x"): 3, ("a", "y"): 2, ("b", "x"): 2}) == [("a", "y"), ("b", "x")]
