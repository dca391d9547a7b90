"""Sends notifications through Apprise, in a child process that an idle gateway does not have.

Apprise takes about as much memory as the rest of an idle gateway, and its calls block. Loading it costs far more than
a message does. So the process starts while the first message is being gathered, and stays a while for the next.
"""

import asyncio
import json
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from itertools import count
from pathlib import Path
from subprocess import DEVNULL, PIPE

from wakepost_gateway.config.notify import NotifySettings, by_name
from wakepost_gateway.errors import UserError
from wakepost_gateway.gateway import Gateway
from wakepost_gateway.notify.notifier import Notifier
from wakepost_gateway.notify.wording import Notification
from wakepost_gateway.process.logs import printable

TIMEOUT_S = 60
STAY_S = 45  # It is less than the longest pause between retries, so a long outage does not keep the memory.
SHUTDOWN_WAIT_S = 2  # A message that is cut off may arrive, and would then be sent again after the restart.
WORKER = Path(__file__).with_name("apprise_worker.py")


class Worker:
    """One child process. It starts at once, and ends once no request waits for it and its stay is over."""

    def __init__(self) -> None:
        self.takes_requests = True
        self._stay: asyncio.TimerHandle | None = None
        self._numbers = count()
        self._answers: dict[int, asyncio.Future[str]] = {}
        self._process = asyncio.ensure_future(
            asyncio.create_subprocess_exec(
                sys.executable, "-P", WORKER, stdin=PIPE, stdout=PIPE, stderr=DEVNULL, start_new_session=True
            )
        )
        self.ended = asyncio.create_task(self._read_answers())

    def stay(self) -> None:
        """Keeps the process for `STAY_S` from now."""
        if self._stay is not None:
            self._stay.cancel()
        self._stay = asyncio.get_running_loop().call_later(STAY_S, self.end_stay)

    def end_stay(self) -> None:
        if self._stay is not None:
            self._stay.cancel()
        self._stay = None
        self._end_if_unused()

    async def request(self, url: str, message: dict[str, str] | None) -> str:
        """The URL goes through a pipe, since other users can read a process's arguments."""
        number = next(self._numbers)
        answer: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._answers[number] = answer
        try:
            async with asyncio.timeout(TIMEOUT_S):
                stdin = (await asyncio.shield(self._process)).stdin
                assert stdin is not None
                if not stdin.is_closing():
                    stdin.write(json.dumps([number, url, message]).encode() + b"\n")
                return await answer
        except TimeoutError:
            self.takes_requests = False  # The process must end, to be rid of the thread that hangs.
            return f"the service did not answer within {TIMEOUT_S}s"
        except OSError as error:
            self.takes_requests = False
            return f"Apprise cannot be started: {error.strerror}"
        finally:
            del self._answers[number]
            self._end_if_unused()

    def _end_if_unused(self) -> None:
        if not self._answers and (self._stay is None or not self.takes_requests):
            self.takes_requests = False
            self._process.add_done_callback(_close_input)

    async def _read_answers(self) -> None:
        with suppress(OSError):
            process = await self._process
            assert process.stdout is not None
            async for line in process.stdout:
                self._answer(*json.loads(line))
            self.takes_requests = False
            await process.wait()
            for number in self._answers:
                self._answer(number, f"Apprise stopped unexpectedly, with status {process.returncode}")

    def _answer(self, number: int, failure: str) -> None:
        if (answer := self._answers.get(number)) is not None and not answer.done():
            answer.set_result(failure)


def _close_input(started: "asyncio.Future[asyncio.subprocess.Process]") -> None:
    if not started.cancelled() and started.exception() is None and (stdin := started.result().stdin):
        stdin.close()


class Sender:
    """Messages share a worker for as long as it takes them."""

    def __init__(self) -> None:
        self._workers: list[Worker] = []

    async def send(self, settings: NotifySettings, notification: Notification | None) -> str:
        """Returns the cause of a failure, or an empty string. With no notification, it only checks the URL."""
        try:
            url = settings.read_url()
        except UserError as error:
            return str(error)
        if notification is None:
            return await self._worker().request(url, None)
        (worker := self._worker()).stay()
        return await worker.request(url, _message(notification))

    def prepare(self) -> None:
        """Call when a message will soon be sent."""
        self._worker().stay()

    async def close(self) -> None:
        for worker in self._workers:
            worker.end_stay()
        await asyncio.gather(*[worker.ended for worker in self._workers])

    def _worker(self) -> Worker:
        self._workers = [worker for worker in self._workers if not worker.ended.done()]
        if not self._workers or not self._workers[-1].takes_requests:
            self._workers.append(Worker())
        return self._workers[-1]


def _message(notification: Notification) -> dict[str, str]:
    title, lines, severity = notification
    return {"title": _inert(title), "body": "\n".join(map(_inert, lines)), "severity": severity}


def _inert(text: str) -> str:
    """Keeps a device's text from adding lines or headers, and from mentioning @everyone in a chat."""
    return printable(text).replace("@", "@\N{ZERO WIDTH SPACE}")


def send_to_all(tables: dict[str, NotifySettings], notification: Notification | None) -> dict[str, str]:
    """For commands, which have no event loop. Returns what `Sender.send` does, for each name."""

    async def send() -> list[str]:
        sender = Sender()
        failures = await asyncio.gather(*[sender.send(each, notification) for each in tables.values()])
        await sender.close()
        return failures

    return dict(zip(tables, asyncio.run(send()), strict=True))


def check_urls(tables: list[NotifySettings]) -> None:
    """Raises `UserError` if a URL cannot be read, or Apprise does not accept it."""
    for name, failure in send_to_all(by_name(tables), None).items():
        if failure:
            raise UserError(f"[[notify]] {name}: {failure.rstrip('.')}.")


@asynccontextmanager
async def notifying(gateway: Gateway) -> AsyncIterator[None]:
    """Sends the gateway's notifications until the block ends."""
    sender, driver = Sender(), gateway.driver
    tasks: set[asyncio.Task[None]] = set()
    is_stopping = False

    def start(
        settings: NotifySettings, notification: Notification | None, done: Callable[[str], None]
    ) -> None:
        async def run() -> None:
            # The driver sees an exception at once only if it comes from a callback.
            asyncio.get_running_loop().call_soon(finish, done, await sender.send(settings, notification))

        if not is_stopping:
            tasks.add(task := asyncio.create_task(run()))
            task.add_done_callback(tasks.discard)

    def prepare() -> None:
        if not is_stopping:
            sender.prepare()

    def finish(done: Callable[[str], None], failure: str) -> None:
        driver.turn()
        done(failure)

    driver.turn()
    notifier = gateway.notifier = Notifier(gateway.core, start, prepare)
    # Find a bad URL before the first alarm does.
    for name, settings in by_name(gateway.config.notify).items():
        start(settings, None, notifier.recipients[name].on_checked)
    try:
        yield
    finally:
        is_stopping = True
        if tasks:
            await asyncio.wait(tasks, timeout=SHUTDOWN_WAIT_S)
        for task in tasks:
            task.cancel()
        await sender.close()
