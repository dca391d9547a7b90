"""Loads the speed-critical ("hot") modules from their mypyc build, if there is one for exactly this source.

A build lives in `_compiled/FINGERPRINT`. Edit a hot module and the fingerprint changes, so the source runs,
interpreted, until the next build. `WAKEPOST_INTERPRETED=1` does the same.
"""

import os
import sys
import zlib
from importlib.machinery import EXTENSION_SUFFIXES, ModuleSpec
from importlib.util import spec_from_file_location
from pathlib import Path

PACKAGE = Path(__file__).parent

# The modules that every message passes through. mypyc cannot compile a module that defines a msgspec struct.
HOT = """
    broker/**/[!_]* delivery/[!_]* mqtt/[!_]* fleet/activity history/inbox store/journal store/room services
    runtime/clock runtime/memory runtime/report_limiter runtime/sliced_job runtime/timers
    client/connection client/rate_limiter client/reconnector client/window
    bridge/bridge bridge/meter bridge/spool/backlogs bridge/spool/fair_queue bridge/spool/shares bridge/spool/spool
    bridge/uplink/aliases bridge/uplink/builder bridge/uplink/in_flight bridge/uplink/poison_detector
    bridge/uplink/scheduler bridge/uplink/sender
"""


def hot_sources() -> list[Path]:
    return sorted(path for pattern in HOT.split() for path in PACKAGE.glob(f"{pattern}.py"))


def build_folder() -> Path:
    fingerprint = zlib.crc32(b"".join(path.read_bytes() for path in hot_sources()))
    return PACKAGE / "_compiled" / f"{sys.implementation.cache_tag}-{fingerprint:08x}"


class Finder:
    """An import hook that prefers a module's compiled library in `folder` to its source."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("wakepost_gateway."):
            return None
        library = self._folder / f"{name}{EXTENSION_SUFFIXES[0]}"
        return spec_from_file_location(name, library) if library.exists() else None


def use_build() -> bool:
    """Makes later imports use the compiled build. Returns False if there is none, or it is switched off."""
    folder = build_folder()
    if os.environ.get("WAKEPOST_INTERPRETED") or not folder.exists():
        return False
    sys.meta_path.insert(0, Finder(folder))
    return True
