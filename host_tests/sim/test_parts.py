"""The simulated network and board, and the histogram."""

from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wakepost_node import cycle
from wakepost_tools.sim.device.power import PowerLost
from wakepost_tools.sim.histogram import Histogram
from wakepost_tools.sim.scenario.links import LinkChoice, link_profile
from wakepost_tools.sim.scenario.plan import load_plan
from wakepost_tools.sim.virtual.network import NetworkPath, TcpConnection
from wakepost_tools.sim.virtual.scheduler import Scheduler
from wakepost_tools.sim.virtual.site import Site


class NoTap:
    up = down = staticmethod(lambda data: None)


def open_connection(seed=0, **link):
    scheduler, arrived = Scheduler(), []
    path = NetworkPath(scheduler, link_profile(LinkChoice(profile="nb-iot", **link)), False, Random(seed))
    connection = TcpConnection(path, NoTap(), lambda how: None)
    connection.server.on_data = lambda data: arrived.append((scheduler.now, data))
    return scheduler, connection.client, arrived


@given(st.lists(st.integers(1, 5000), max_size=8), st.integers(), st.integers(0, 20_000))
def test_a_lossy_link_delivers_in_order_and_up_to_the_very_byte_where_it_breaks(
    sizes, seed, bytes_until_break
):
    scheduler, client, arrived = open_connection(seed, loss_percent=30)
    client.bytes_until_break = bytes_until_break
    writes = [Random(size).randbytes(size) for size in sizes]
    for data in writes:
        client.write(data)
    scheduler.run(1e9)
    assert b"".join(data for _, data in arrived) == b"".join(writes)[:bytes_until_break]


def test_a_long_write_takes_the_delay_and_the_time_that_the_rate_allows():
    scheduler, client, arrived = open_connection(loss_percent=0)
    client.write(bytes(140_000))
    scheduler.run(1e9)
    assert arrived[-1][0] == pytest.approx(144_000 * 8 / 20_000 + 0.8, abs=0.2)


def board_of(**flags):
    return Site(load_plan(devices=1, **flags), cycle.wake).links["sensor-1"].board


def test_a_board_without_power_saves_nothing_even_in_a_finally_block():
    board = board_of()
    board.supply.steps_until_cut = 2
    with pytest.raises(PowerLost):
        try:
            board.flash.write("kept", b"1")
            board.write_memory(b"lost")
        finally:
            board.flash.write("lost", b"2")
    assert (board.flash.files, board.read_memory()) == ({"kept": b"1"}, b"")


def test_a_cut_in_a_flash_write_leaves_the_old_the_new_or_an_empty_new_file():
    board = board_of()
    board.faults = board.faults._replace(cut_in_flash_write=1)
    outcomes = set()
    for name in ["old", "fresh"] * 30:
        board.flash.files = {"old": b"before"}
        board.supply.restore(0)
        with pytest.raises(PowerLost):
            board.flash.append(name, b"+")
        outcomes.add((name, board.flash.files.get(name)))
    assert outcomes == {
        ("old", b"before"),
        ("old", b"before+"),
        ("fresh", None),
        ("fresh", b""),
        ("fresh", b"+"),
    }


@given(st.lists(st.floats(0.001, 1e7), min_size=1), st.sampled_from([50, 90, 99]))
def test_percentiles_are_within_a_percent(values, percent):
    histogram = Histogram()
    for value in values:
        histogram.add(value)
    exact = sorted(values)[-(-len(values) * percent // 100) - 1]
    assert histogram.percentile(percent) == pytest.approx(exact, rel=0.01)
