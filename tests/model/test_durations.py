import pytest
from hypothesis import given
from hypothesis import strategies as st

from slurm_plugin.model.durations import format_duration, parse_duration_s

UNITS_S = {"d": 86400, "h": 3600, "m": 60, "s": 1}


@given(
    st.dictionaries(st.sampled_from("dhms"), st.integers(0, 10**6), min_size=1), st.sampled_from(["", " "])
)
def test_a_length_of_time_is_the_sum_of_its_parts(counts, gap):
    text = gap.join(f"{count}{gap}{unit}" for unit, count in counts.items())
    total_s = sum(count * UNITS_S[unit] for unit, count in counts.items())
    assert parse_duration_s(text) == parse_duration_s(text.upper()) == total_s


@given(st.integers(0, 10**9))
def test_what_is_shown_can_be_typed_back_and_is_short_by_under_a_twenty_fifth(seconds):
    assert seconds * 24 / 25 <= parse_duration_s(format_duration(seconds)) <= seconds


@pytest.mark.parametrize("text", ["", "15", "1h30", "1.5h", "-1m", "1:30", "5ms", "15min", "12345678901s"])
def test_no_part_of_a_text_is_skipped(text):
    with pytest.raises(ValueError, match="not a length of time"):
        parse_duration_s(text)
