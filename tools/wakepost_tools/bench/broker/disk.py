"""Measures what the disk itself can write and sync, which is the limit for any broker that stores its messages."""

import os
import time
from pathlib import Path
from tempfile import TemporaryFile

from wakepost_tools.bench.broker.workloads import Workload

MAX_FILE_BYTES = 1_000_000_000


def payloads_per_s(workload: Workload, seconds: float, folder: Path) -> float:
    """Appends batches to a new file, and syncs after each. A batch holds all the payloads that may be in flight."""
    batch = os.urandom(workload.publishers * workload.window * workload.payload_bytes)
    with TemporaryFile(dir=folder) as file:
        started = time.monotonic()
        while time.monotonic() < started + seconds and file.tell() < MAX_FILE_BYTES:
            file.write(batch)
            file.flush()
            os.fdatasync(file.fileno())
        return file.tell() / workload.payload_bytes / (time.monotonic() - started)
