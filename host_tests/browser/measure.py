"""Times the dashboard, the API and the operating commands on a large fleet.

python -m host_tests.browser.measure [DEVICES [RETAINED TOPICS]]
"""

import json
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from threading import Event

from host_tests.support.gateway.web import STATE
from host_tests.support.programs.browser import chromium
from host_tests.support.programs.processes import free_port, wakepost
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import PINGREQ, Connect, Disconnect, Message, Packet, Publish
from wakepost_tools.api import Api
from wakepost_tools.bench import servers
from wakepost_tools.bench.broker import throughput
from wakepost_tools.bench.broker.brokers import BrokerProcess
from wakepost_tools.bench.broker.workloads import SITE, Workload, device_name

ROUNDS = 5
LOAD_S = 3
DEVICE = device_name(7)
READY_SELECTORS = {"fleet": "tbody tr", f"device?name={DEVICE}": ".chart", "topics": ".tree ul ul ul li"}


def populate(port, devices, topics):
    def retained(topic, value):
        return encode(Publish(Message(f"{SITE}/{topic}", json.dumps(value).encode(), 0, True), 0, True))

    with socket.create_connection(("127.0.0.1", port)) as client:
        client.sendall(encode(Connect("populate")))
        for name in map(device_name, range(devices)):
            reading = Message(f"{SITE}/{name}/telemetry", b'{"seq":1,"humidity":48.2,"temperature":21.0}')
            client.sendall(retained(f"{name}/status", {"online": True}) + retained(f"{name}/state", STATE))
            client.sendall(encode(Publish(reading, 0, False)))
        for number in range(topics - 2 * devices):
            client.sendall(retained(f"{device_name(number % devices)}/note-{number // devices}", number))
        client.sendall(encode(Disconnect()))
        while client.recv(1000):
            pass


def timed(label, action, rounds=ROUNDS):
    times = []
    for _ in range(rounds):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    print(
        f"{label:52} median {median(times) * 1000:6.0f} ms, slowest {max(times) * 1000:6.0f} ms", flush=True
    )


def open_page(browser, url, view):
    """Opens a view with an empty cache, and returns the page once it shows its data."""
    page = browser.new_page()
    page.goto(f"{url}/#/{view}")
    page.wait_for_function("selector => document.querySelector(selector)", arg=READY_SELECTORS[view])
    return page


def time_pages(browser, url):
    for view in READY_SELECTORS:
        times = []
        for _ in range(ROUNDS):
            page = open_page(browser, url, view)
            times.append(page.evaluate("performance.now()"))
            page.close()
        print(f"page {view:47} median {median(times):6.0f} ms, slowest {max(times):6.0f} ms", flush=True)


def time_load(browser, url, gateway):
    """Measures peak QoS 1 throughput with each view open in turn. The Topics view also subscribes to the load."""
    runs = {view: [] for view in ("none", "fleet", "topics")}
    for _ in range(ROUNDS):
        for view, figures in runs.items():
            page = browser.new_page() if view == "none" else open_page(browser, url, view)
            if view == "topics":
                page.get_by_role("button", name="Subscribe").click()
            figures.append(throughput.measure(gateway, Workload(), LOAD_S))
            page.close()
    for view, figures in runs.items():
        rate, cpu_us = (
            median(each.delivered_per_s for each in figures),
            median(each.cpu_us for each in figures),
        )
        print(f"under load, with the view {view:26} {rate:9,.0f} a second, {cpu_us:.2f} µs of CPU each")
    page, before_s = open_page(browser, url, "fleet"), gateway.cpu_s()
    page.wait_for_timeout(20_000)
    print(f"an open fleet view takes {(gateway.cpu_s() - before_s) / 20:.1%} of a core")
    page.close()


@contextmanager
def measuring_ping_latency(port):
    """Prints how long the broker kept another client waiting, at worst, during the block."""
    waits, done = [], Event()

    def ping(client):
        while not done.wait(0.005):
            started = time.perf_counter()
            client.sendall(encode(Packet(PINGREQ)))
            client.recv(100)
            waits.append(time.perf_counter() - started)

    with socket.create_connection(("127.0.0.1", port)) as client, ThreadPoolExecutor(1) as thread:
        client.sendall(encode(Connect("pinger")))
        client.recv(100)
        thread.submit(ping, client)
        try:
            yield
        finally:
            done.set()
    print(f"{'':4}the longest wait for a ping: {max(waits, default=0) * 1000:.0f} ms")


def time_calls(config, port):
    api = Api.at(config)
    for path, query in [
        ("status", {}),
        ("devices", {"sort": "battery"}),
        ("device", {"name": DEVICE}),
        ("topics", {"parent": SITE}),
        ("retained", {"limit": 100}),
    ]:
        timed(f"GET /api/{path} {query or ''}", partial(api.get, path, **query))

    def time_command(words, rounds=ROUNDS):
        with measuring_ping_latency(port):
            timed(f"wakepost {words}", partial(wakepost, *words.split(), "-c", config, check=True), rounds)

    for words in [
        "status",
        "status --json",
        f"send {DEVICE} read",
        f"configure {DEVICE} interval=5m",
        "retained list",
    ]:
        time_command(words)
    time_command("retained clear # --yes", rounds=1)


def main(devices=5000, topics=100_000):
    port, url = free_port(), f"http://127.0.0.1:{free_port()}"
    settings = f"""
        site = "{SITE}"
        listeners = [{{ url = "mqtt://127.0.0.1:{port}", anonymous = true }}]
        limits.retained_size = "2 GB"
        web.url = "{url}"
    """
    with (
        TemporaryDirectory() as folder,
        servers.gateway(Path(folder), port, settings) as process,
        chromium() as browser,
    ):
        print(f"{devices:,} devices, {topics:,} retained topics")
        populate(port, devices, topics)
        time_pages(browser, url)
        time_load(browser, url, BrokerProcess(process.pid, port, None))
        time_calls(Path(folder, "wakepost.toml"), port)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
