"""`wakepost demo`."""

import asyncio
import os
import re
import signal
import socket
import subprocess
import sys
import threading
import urllib.request
from contextlib import nullcontext

import pytest
from rich.console import Console

from host_tests.support.programs.processes import wakepost
from wakepost_gateway.client.reconnector import BACKOFF_S
from wakepost_gateway.config.urls import parse_url
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.process import app
from wakepost_tools.sim.demo import run
from wakepost_tools.sim.demo.state import DemoState, SensorView
from wakepost_tools.sim.demo.views import screen


def demo_command(port):
    """`wakepost demo`, preferring `port` to its usual ones, which another test or program may take at any time."""
    script = f"""
from wakepost_tools.__main__ import main
from wakepost_tools.sim.demo import run
run.MQTT_PORT = run.WEB_PORT = {port}
main()
"""
    return [sys.executable, "-c", script, "demo"]


def test_with_its_ports_taken_it_shows_a_backlog_build_and_drain_and_loses_nothing(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        command = [*demo_command(port := taken.getsockname()[1]), "--duration", "4s"]
        environment = os.environ | {"TMPDIR": str(tmp_path)}
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=90)

    assert (done.returncode, done.stderr) == (0, "")
    assert "127.0.0.1:" in done.stdout and not re.search(rf":{port}\b", done.stdout)
    assert re.search(r"The uplink is cut.*The backlog of \d+ messages has drained", done.stdout, re.DOTALL)
    assert re.search(r"\n(\d+) readings were taken, and \1 reached the cloud\. None was lost\.", done.stdout)
    assert not list(tmp_path.iterdir())


def test_it_serves_its_dashboard_and_stops_cleanly_on_ctrl_c_with_no_uvloop(tmp_path):
    (tmp_path / "uvloop.py").write_text("raise ImportError")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(demo_command(0), env=os.environ | {"PYTHONPATH": str(tmp_path)}, **pipes) as demo:
        try:
            dashboard = next(line for line in demo.stdout if line.startswith("Dashboard")).split()[1]
            next(line for line in demo.stdout if "at the cloud" in line)
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                dashboard, timeout=60
            ) as page:
                assert b"<title>" in page.read()
        finally:
            demo.send_signal(signal.SIGINT)
            watchdog = threading.Timer(60, demo.kill)  # Leaving the block waits for it, with no time limit.
            watchdog.start()
        rest = demo.stdout.read()
    watchdog.cancel()
    assert demo.returncode == 0 and "None was lost" in rest and "Traceback" not in rest


def test_it_shows_an_update_being_confirmed_and_another_rolled_back(tmp_path, monkeypatch, capsys):
    """This is the demo's own script, with shorter pauses, no simulated past and no notifications."""
    (fleet := tmp_path / "fleet.toml").write_text(run.FLEET.read_text().replace('"2s"', '"1s"'))
    quicker = {"FLEET": fleet, "CUT_AT_S": 0.2, "CUT_FOR_S": 0, "MQTT_PORT": 0, "WEB_PORT": 0}
    for name, value in (quicker | {"write_past": lambda *_: None}).items():
        monkeypatch.setattr(run, name, value)
    monkeypatch.setattr(app, "notifying", lambda _: nullcontext())
    monkeypatch.setitem(BACKOFF_S, "network", (0.05, 0.2))

    async def watch():
        demo, shown = asyncio.create_task(run.run_demo(100)), ""
        while "The rollout is" not in shown and not demo.done():
            await asyncio.sleep(0.05)
            shown += capsys.readouterr().out
        demo.cancel()
        return await demo, shown

    lost_none, shown = asyncio.run(watch())
    assert re.findall(r"(\S+) has run its new driver", shown) == ["tank-1", "tank-2"]
    assert re.findall(r"(\S+) cannot run the update, and rolls back", shown) == ["greenhouse-4"]
    assert "The rollout is stopped: 3 greenhouses never got the update" in shown and lost_none


@pytest.mark.soak
def test_it_shows_an_alarm_being_notified():
    assert (
        "Notified by webhook: freezer-1: temperature is high" in wakepost("demo", "--duration", "14s").stdout
    )


def test_the_screen_fits_a_small_terminal_whatever_is_published():
    address = parse_url("mqtt://127.0.0.1")
    state = DemoState("a", address, address, {f"tank-{number}": SensorView() for number in range(8)})
    state.on_cloud_message(Message("a/tank-1/state", b'{"sensors":{"level":"%"}}'))
    state.on_cloud_message(Message("a/tank-1/telemetry", b'{"seq":1,"level":61.25}'))
    state.on_cloud_message(Message("a/tank-2/state", b'{"sensors":{"x":[1]}}'))
    for payload in (
        b"\xff",
        b"[]",
        b'{"seq":"1"}',
        b'{"seq":1,"x":1.5,"y":"\\u001b[2J","z":1%s}' % (b"0" * 400),
    ):
        state.on_cloud_message(Message("a/tank-2/telemetry", payload))

    console = Console(width=80, height=24, color_system=None)
    with console.capture() as capture:
        console.print(screen(state, 80, 24))
    assert re.search(r"tank-1 +level +61\.2 %", capture.get())
    assert len(capture.get().splitlines()) < 24 and "\x1b" not in capture.get()
