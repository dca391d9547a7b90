"""Parsing and formatting durations and sizes."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wakepost_gateway.config.units import format_duration, format_size, parse_duration, parse_size


@pytest.mark.parametrize(
    ("written", "seconds"),
    [("15m", 900), ("1h30m", 5400), ("1h 30 min", 5400), ("1.5H", 5400), ("2 days", 172800), ("250ms", 0.25)],
)
def test_durations_are_read_as_people_write_them(written, seconds):
    assert parse_duration(written) == seconds


def test_a_bare_number_is_seconds_or_bytes():
    assert [parse_duration(90), parse_duration(0.5), parse_duration(" 90 ")] == [90, 0.5, 90]
    assert [parse_size(90), parse_size(1e6), parse_size("90")] == [90, 10**6, 90]


@pytest.mark.parametrize(
    "written", ["", "1,5h", "1h30", "-5s", -1, "1:30", "2 months", True, "200y", float("nan")]
)
def test_an_ambiguous_or_invalid_duration_is_refused(written):
    with pytest.raises(ValueError, match=r"not a duration|too long"):
        parse_duration(written)


@pytest.mark.parametrize(
    ("written", "size"), [("64 MB", 64 * 10**6), ("64MiB", 64 * 2**20), ("1.5 gb", 15 * 10**8), ("4k", 4000)]
)
def test_sizes_are_read_as_people_write_them(written, size):
    assert parse_size(written) == size


@pytest.mark.parametrize("written", ["1,000", "1.000", "1,5 GB", "1.5", "64 Mbit", "-1", [1], "9999999 TB"])
def test_an_ambiguous_or_invalid_size_is_refused(written):
    with pytest.raises(ValueError, match=r"not a size|whole number|too large"):
        parse_size(written)


@given(st.integers(0, 10**12))
def test_a_formatted_duration_reads_back(milliseconds):
    assert parse_duration(format_duration(milliseconds / 1000)) == milliseconds / 1000


def test_sizes_are_shown_to_three_digits():
    assert [format_size(size) for size in (0, 999, 999_999, 1_536_000)] == ["0 B", "999 B", "1 MB", "1.54 MB"]
