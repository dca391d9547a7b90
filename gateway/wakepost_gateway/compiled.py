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

# The modules that every message passes through. mypyc cannot compile a module that defines a msgspec struct.
HOT = """
    broker/**/[!_]* delivery/[!_]* mqtt/[!_]* fleet/activity history/inbox services
    store/checksum store/commits/log store/commits/rows store/commits/unfolded store/disk/schema
    store/journal store/room store/table
    core runtime/clock runtime/disk_problems runtime/memory runtime/report_limiter runtime/sliced_job runtime/timers
    net/driver net/sockets/epoll net/stream net/tls/server net/websocket
    client/connection client/rate_limiter client/reconnector client/window
    bridge/bridge bridge/meter bridge/spool/backlogs bridge/spool/fair_queue bridge/spool/shares bridge/spool/spool
    bridge/uplink/aliases bridge/uplink/builder bridge/uplink/in_flight bridge/uplink/poison_detector
    bridge/uplink/dictionaries bridge/uplink/scheduler bridge/uplink/sender
    bridge/packs/bits bridge/packs/columns bridge/packs/dictionary bridge/packs/numbers bridge/packs/small bridge/remap
"""


class Build:
    """Modules that are compiled together. It is also the import hook that prefers their libraries to the source."""

    def __init__(self, patterns: dict[Path, str]) -> None:
        """`patterns` gives the modules of each package's folder. The build is kept in the first package."""
        self.sources = {
            ".".join(path.relative_to(package.parent).with_suffix("").parts): path
            for package, text in patterns.items()
            for path in sorted(path for pattern in text.split() for path in package.glob(f"{pattern}.py"))
        }
        self.package = next(iter(patterns))
        fingerprint = zlib.crc32(b"".join(path.read_bytes() for path in self.sources.values()))
        self.folder = self.package / "_compiled" / f"{sys.implementation.cache_tag}-{fingerprint:08x}"

    def use(self) -> bool:
        """Makes later imports use the build. Returns False if it is missing or switched off.

        It also does so if one of the modules has been imported, since compiled and interpreted ones cannot mix.
        """
        if os.environ.get("WAKEPOST_INTERPRETED") or not self.folder.exists():
            return False
        if any(name in sys.modules for name in self.sources):
            return False
        sys.meta_path.insert(0, self)
        return True

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("wakepost_"):
            return None
        library = self.folder / f"{name}{EXTENSION_SUFFIXES[0]}"
        return spec_from_file_location(name, library) if library.exists() else None


BUILD = Build({Path(__file__).parent: HOT})
