"""`wakepost bench device`. It counts bytes, reads and round trips, and times nothing."""

from wakepost_tools.bench.device.report import measure
from wakepost_tools.bench.device.wakes import measure_wakes


def test_whole_wakes_keep_to_their_flash_reads_heap_bytes_and_round_trips():
    rows = {row.measure.strip(): row for row in measure(measure_wakes)}
    assert rows["littlefs reads"].ours <= 1000 and rows["at most, after outages"].ours <= 1000
    assert rows["Least heap in kB, to drain 6,000 readings"].ours <= 91
    assert rows["to update the whole firmware"].ours == rows["to send one reading"].ours <= 86
    assert 30_000 < rows["TCP payload of that update's wakes"].ours < 40_000
    assert 0 < rows["added by a changed driver"].ours < 3000
    assert rows["Public-key operations"][1:4] == (0, 4, 0)
    payload = rows["TCP payload, both ways"]
    assert payload.ours <= 650 and payload.ours < min(payload.peer_certificates / 2, payload.peer_psk)
    parts = [rows[name][1:4] for name in ("TCP", "TLS", "MQTT", "closing")]
    assert parts[:3] == [(1, 1, 1), (2, 2, 2), (1, 2, 2)]
    assert rows["Round trips"][1:4] == tuple(map(sum, zip(*parts, strict=True)))


def test_the_clients_meet_every_target():
    rows = [row for row in measure() if row.target]
    assert [row for row in rows if row.ours > row.target] == []
    assert [row.ours < row.target for row in rows if "aio" in row.measure] == [True, True]
