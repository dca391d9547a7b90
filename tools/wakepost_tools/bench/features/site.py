"""A running gateway to time features on, with a device that notes how long it is kept waiting meanwhile."""

import multiprocessing
import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import islice
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from wakepost_tools.api import Api
from wakepost_tools.bench import servers
from wakepost_tools.bench.broker.workloads import SITE
from wakepost_tools.bench.client import IN_FLIGHT, Client, Reading
from wakepost_tools.bench.timing import milliseconds, run_command

if TYPE_CHECKING:
    from playwright.sync_api import Browser, Page

PUBLISH_EVERY_S = 0.005


class Figure(NamedTuple):
    label: str
    value: float  # In milliseconds, unless the label gives another unit.
    wait_ms: float | None = None  # The device's longest wait for a PUBACK meanwhile.


class Context(NamedTuple):
    """What a trial is given."""

    folder: Path
    scale: float  # 1 for the usual size.
    browser: "Browser | None"

    def size(self, usual: int) -> int:
        return max(1, round(usual * self.scale))


Figures = Iterator[Figure]


class Site(ExitStack):
    def __init__(self, context: Context, settings: str = "", listeners: Iterable[str] = ()) -> None:
        super().__init__()
        self._folder, self._browser = context.folder, context.browser
        port, self._url = servers.free_port(), f"http://127.0.0.1:{servers.free_port()}"
        listeners = [*listeners, f'{{ url = "mqtt://127.0.0.1:{port}", anonymous = true }}']
        settings = f"""
            site = "{SITE}"
            clock = "trusted"
            listeners = [{", ".join(listeners)}]
            web.url = "{self._url}"
            {settings}"""
        with ExitStack() as stack:
            started = time.perf_counter()
            self.port = stack.enter_context(servers.gateway(self._folder, port, settings)).port
            self.start_ms = 1000 * (time.perf_counter() - started)
            self.api = Api.at(self._folder / "wakepost.toml")
            self.api.get("status")  # The first request loads the web server.
            self._longest_wait_ms = stack.enter_context(_waiting_device(port))
            self.push(stack.pop_all())

    def publish(self, messages: Iterable[Reading], retain: bool = False) -> None:
        publish(self.port, messages, retain)

    def time(self, label: str, action: Callable[[], object]) -> Figure:
        os.sync()  # Otherwise the device's commits would wait behind what the set-up wrote or deleted.
        self._longest_wait_ms()
        return Figure(label, milliseconds(action), self._longest_wait_ms())

    def command(self, words: str) -> Figure:
        return self.time(f"wakepost {words}", lambda: run_command(self._folder, *words.split()))

    def get(self, path: str, **query: object) -> Figure:
        label = f"GET /api/{path} {' '.join(f'{key}={value}' for key, value in query.items())}"
        return self.time(label, lambda: sum(map(len, self.api.download(path, **query))))

    def page(self, view: str, ready: str, **actions: "Callable[[Page], object]") -> Figures:
        """Times a view, from an empty cache until the selector `ready` matches, and then each action on it."""
        if self._browser is not None:
            with self._browser.new_page() as page:
                yield self.time(f"page {view}", lambda: _open_view(page, f"{self._url}/#/{view}", ready))
                for name, action in actions.items():
                    yield self.time(f"{name} from that page", partial(action, page))


def _open_view(page: "Page", url: str, ready: str) -> None:
    page.goto(url)
    page.wait_for_function("selector => document.querySelector(selector)", arg=ready)


def publish(port: int, messages: Iterable[Reading], retain: bool = False, client_id: str = "") -> None:
    with closing(Client(port, client_id)) as client:
        rest = iter(messages)
        while some := list(islice(rest, IN_FLIGHT)):
            client.publish(some, retain=retain)


@contextmanager
def _waiting_device(port: int) -> Iterator[Callable[[], float]]:
    """Yields a function that gives the longest wait since it was last called.

    The device has a process of its own, so that the benchmark's work cannot delay it.
    """
    ours, theirs = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=_publish_readings, args=(port, theirs))
    process.start()
    theirs.close()

    def longest_wait_ms() -> float:
        ours.send(None)
        return float(ours.recv())

    try:
        yield longest_wait_ms
    finally:
        process.terminate()
        process.join()


def _publish_readings(port: int, requests: Connection) -> None:
    """Each PUBACK waits for a commit, since the history stores the reading."""
    client, longest_ms = Client(port), 0.0
    while True:
        if requests.poll(PUBLISH_EVERY_S):
            requests.recv()
            requests.send(longest_ms)
            longest_ms = 0
        wait_ms = milliseconds(lambda: client.publish([(f"{SITE}/probe/telemetry", b'{"temperature":1}')]))
        longest_ms = max(longest_ms, wait_ms)
