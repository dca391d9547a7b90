"""Calls a function with many arguments, in a process for each core."""

import multiprocessing
import os
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from itertools import islice
from typing import TypeVar

from wakepost_gateway.errors import UserError
from wakepost_tools.sim.compiled import BUILD

Argument = TypeVar("Argument")
Result = TypeVar("Result")

QUEUED_PER_CORE = 16  # Enough that one slow call does not leave the other cores idle.


def map_on_every_core(
    function: Callable[[Argument], Result], arguments: Iterable[Argument]
) -> Generator[Result, None, None]:
    """Yields the results in order. Closing the generator, or Ctrl-C, ends the processes at once."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(cores, multiprocessing.get_context("spawn"), _start_worker) as pool:
        calls = (pool.submit(function, argument) for argument in arguments)
        queued: deque[Future[Result]] = deque()
        try:
            # The workers start now. They inherit this setting, so Ctrl-C cannot interrupt their imports.
            handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
            try:
                queued += islice(calls, cores * QUEUED_PER_CORE)
            finally:
                signal.signal(signal.SIGINT, handler)
            while queued:
                yield queued.popleft().result()
                queued += islice(calls, 1)
        except BrokenProcessPool:
            raise UserError("A worker process was killed, perhaps because memory ran out.") from None
        finally:
            for worker in set(multiprocessing.active_children()) - others:
                worker.terminate()


def _start_worker() -> None:
    BUILD.use()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.stdout = sys.stderr  # The user's own sensor files may print, which must not end up in the JSON.
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)
