from dataclasses import replace

from hypothesis import given, settings
from hypothesis import strategies as st

from slurm_plugin.policy.ordering import MAX_SITE_FACTOR, site_factors
from tests.policy.builders import job, jobs


def with_factor(one, site_factor):
    priority = one.priority - one.steering.site_factor + site_factor
    return replace(one, priority=priority, steering=one.steering._replace(site_factor=site_factor))


@settings(derandomize=True, max_examples=300)
@given(
    st.lists(
        st.tuples(st.integers(1, 10**8), st.integers(0, 5) | st.integers(0, MAX_SITE_FACTOR)), min_size=1
    ),
    st.lists(st.integers(1, 10**8)),
)
def test_the_line_ends_up_in_order_above_the_rest_and_then_needs_no_edit(in_line, others):
    line = [with_factor(job(n, priority=base), factor) for n, (base, factor) in enumerate(in_line)]
    rest = [job(f"other{n}", priority=base) for n, base in enumerate(others)]
    factors = site_factors(line, rest)
    line = [with_factor(one, factors[one.id]) for one in line]
    priorities = [one.priority for one in line]
    assert priorities == sorted(set(priorities), reverse=True)
    assert priorities[-1] > max(others, default=0)
    assert all(0 < factor <= MAX_SITE_FACTOR for factor in factors.values())
    assert site_factors(line, rest) == factors


def test_a_job_joins_the_line_anywhere_with_one_edit():
    line = jobs("old", 6)
    factors = site_factors(line, [])
    line = [with_factor(one, factors[one.id]) for one in line]
    for place in range(7):
        after = site_factors([*line[:place], job("new"), *line[place:]], [])
        assert after.items() > factors.items()
