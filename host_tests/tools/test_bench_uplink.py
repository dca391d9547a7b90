"""The uplink benchmark's byte counts, and its reading of traces."""

import re

import pytest

from host_tests.support.programs.processes import program, wakepost
from wakepost_gateway.errors import UserError
from wakepost_tools.bench.uplink.readings import generate, read_trace


def figures(output, row):
    line = re.search(rf"^ *{row}.*", output, re.M)[0]
    return [float(figure.replace(",", "")) for figure in re.split(r"\s{2,}", line.strip())[1:]]


def bench(folder, *arguments):
    program("mosquitto")
    result = wakepost("bench", "uplink", *arguments, "--folder", folder, timeout=900)
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_a_reconnect_costs_little_more_than_the_handshake_where_mosquitto_sends_all_state_again(tmp_path):
    ours, theirs = figures(bench(tmp_path, "reconnect"), "Bytes for a reconnect")
    assert ours < 4500 and theirs > 15_000


@pytest.mark.soak
@pytest.mark.timeout(900)
def test_a_packed_reading_costs_under_a_tenth_and_a_plain_one_no_more(tmp_path):
    output = bench(tmp_path, "size")
    ours, theirs = figures(output, "not packed, 8 aliases")
    assert 10 * figures(output, "Bytes a reading")[0] < ours < theirs


def test_a_trace_is_read_as_it_was_saved_or_the_line_is_named(tmp_path):
    trace, readings = tmp_path / "trace.tsv", generate(3)
    trace.write_bytes(
        b"\xef\xbb\xbf" + b"".join(b"%b\t%b\r\n" % (t.encode(), p) for t, p in readings) + b"\r\n"
    )
    assert read_trace(trace) == readings
    trace.write_text("topic\tpayload\n")
    with pytest.raises(UserError, match="line 1"):
        read_trace(trace)
