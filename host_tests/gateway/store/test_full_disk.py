"""A disk that fills is announced, refuses telemetry first, and still drains and recovers with no help."""

import os
import subprocess
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path

import pytest

from host_tests.support.gateway.cloud import World, backlog, reading, topic
from host_tests.support.programs.paho import Paho
from host_tests.support.programs.processes import eventually, gateway_server, mosquitto_server
from wakepost_gateway.mqtt.reasons import QUOTA_EXCEEDED
from wakepost_gateway.store.room import Room

MB = 1_000_000


def test_the_gateway_warns_then_refuses_by_priority_and_drains_meanwhile():
    world = World(reachable=False)
    world.fill(backlog(100))

    def with_free(megabytes):
        world.gateway.database.room = Room(megabytes * MB, 32_000 * MB)
        world.gateway.settle()
        codes = world.publish([(topic(kind), b"{}") for kind in ("telemetry", "count", "alarm")])
        problem = world.gateway.problems.get("disk")
        return problem and problem.level, [code == QUOTA_EXCEEDED for code in codes]

    assert with_free(2000) == (None, [False, False, False])
    assert with_free(900) == ("warning", [False, False, False])
    assert with_free(40) == ("critical", [True, False, False])
    assert with_free(20) == ("critical", [True, True, False])
    assert with_free(4) == ("critical", [True, True, True])
    world.drain()
    assert len(world.payloads("telemetry")) == 102
    assert with_free(2000) == (None, [False, False, False])


def test_a_bridge_that_cannot_write_blames_the_disk():
    world = World(reachable=False)
    world.publish([reading(1)])
    world.gateway.disk, world.reachable = "full", True
    world.run(300)
    assert "cannot write to its disk" in world.status.failure.text


@pytest.fixture
def small_disk(tmp_path):
    """A real file system of 24 MB, in a mount namespace of its own. Yields its path there and here, and a way in."""
    (disk := tmp_path / "disk").mkdir()
    script = 'mount -t tmpfs -o size=24m,mode=700 small "$0" && echo mounted && read _'
    command = ["sh", "-c", 'exec unshare -rm sh -c "$0" "$1"', script, disk]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        if not holder.stdout.readline():
            pytest.skip("this machine does not allow a private mount")
        enter = ["nsenter", "-t", str(holder.pid), "-U", "-m", "--preserve-credentials"]
        yield disk, Path(f"/proc/{holder.pid}/root{disk}"), enter


def fill(folder):
    with suppress(OSError), (folder / "other").open("wb", buffering=0) as other:
        while other.write(bytes(4096)):
            pass


@pytest.mark.parametrize(
    "filled_by",
    [
        "the backlog",
        pytest.param("another program", marks=pytest.mark.soak),
        "another program while the gateway is off",
    ],
)
def test_a_really_full_disk_drains_and_resumes(small_disk, tmp_path, filled_by):
    disk, disk_from_here, enter = small_disk
    (tmp_path / "cloud").mkdir()
    cloud = mosquitto_server(tmp_path / "cloud")
    gateway = gateway_server(tmp_path, f'[bridge]\nurls = ["{cloud.url}"]')
    gateway.config.write_text(f'data_dir = "{disk}"\n{gateway.config.read_text()}')
    gateway.command = enter + gateway.command

    def is_accepted(device, number=0):
        return device.publish(topic("telemetry", f"d{number}"), os.urandom(50_000)) == 0

    with ExitStack() as running:
        running.callback(gateway.start().kill)
        with Paho(gateway.url) as device:
            if filled_by == "the backlog":
                assert next(number for number in count() if not is_accepted(device, number)) > 250
                assert device.publish(topic("alarm"), b"{}") == 0
            else:
                assert all(is_accepted(device, number) for number in range(200))
        if filled_by == "another program":
            fill(disk_from_here)
        else:
            gateway.kill()
        if filled_by.endswith("is off"):
            fill(disk_from_here)
        running.callback(cloud.start().kill)
        if filled_by != "another program":
            gateway.start()
        eventually(lambda: "The disk is full" in gateway.log, 40)
        with Paho(gateway.url) as device:
            eventually(lambda: is_accepted(device), 40)
        assert "Traceback" not in gateway.log and "damaged" not in gateway.log
