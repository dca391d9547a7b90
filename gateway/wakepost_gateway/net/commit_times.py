"""Records how long synced commits take, for the histogram in `/metrics`.

prometheus-client takes 3 MB of memory, which an idle gateway should not pay. So the durations wait in a queue, and
the library is imported only when the metrics are read or the queue is full.
"""

import asyncio
import threading
from collections import deque
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from prometheus_client import Histogram

BUCKETS_S = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0)
MAX_QUEUED = 10_000


class CommitTimes:
    def __init__(self) -> None:
        self._queued: deque[float] = deque()
        self._histogram: Histogram | None = None
        self._lock = threading.Lock()

    def observe(self, seconds: float) -> None:
        if self._histogram is not None:
            self._histogram.observe(seconds)
            return
        self._queued.append(seconds)
        if len(self._queued) == MAX_QUEUED:  # The import would stall the event loop, so a thread does it.
            asyncio.get_running_loop().run_in_executor(None, self.histogram)

    def histogram(self) -> "Histogram":
        """Returns the histogram of all durations so far."""
        from prometheus_client import Histogram, disable_created_metrics

        with self._lock:
            if self._histogram is None:
                disable_created_metrics()  # type: ignore[no-untyped-call]
                self._histogram = Histogram(
                    "wakepost_commit_seconds", "Synced commits", buckets=BUCKETS_S, registry=None
                )
            while self._queued:
                self._histogram.observe(self._queued.popleft())
            return self._histogram
