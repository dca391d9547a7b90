"""Fetches the real umqtt.simple, for this benchmark and for the tests."""

import hashlib
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock
from platformdirs import user_cache_path

from wakepost_gateway.errors import UserError

RELEASE = "micropython-umqtt.simple==1.3.4"
SHA256 = "8555d2f654deb8eb0d724f79b0811a78cc94029d070f3d96bbd74288653d63a5"


def fetch_umqtt() -> Path:
    """Returns a folder for `MICROPYPATH` that holds `umqtt/simple.py`."""
    folder = user_cache_path("wakepost", ensure_exists=True) / "umqtt-1.3.4"
    module = folder / "umqtt" / "simple.py"
    with FileLock(f"{folder}.lock"):
        if not module.exists() or not _has_expected_hash(module.read_bytes()):
            module.parent.mkdir(parents=True, exist_ok=True)
            module.write_bytes(_download())
    return folder


def _has_expected_hash(source: bytes) -> bool:
    return hashlib.sha256(source).hexdigest() == SHA256


def _download() -> bytes:
    # The release has no setup.py, so pip downloads it, unpacks it and then fails. What it unpacked is enough.
    with TemporaryDirectory() as scratch:
        pip = subprocess.run(
            [sys.executable, "-m", "pip", "download", "--no-deps", "--no-clean", "-d", scratch, RELEASE],
            env={**os.environ, "TMPDIR": scratch},
            capture_output=True,
            text=True,
        )
        for found in Path(scratch).glob("**/umqtt/simple.py"):
            if _has_expected_hash(source := found.read_bytes()):
                return source
    raise UserError(f"pip could not fetch {RELEASE}:\n{pip.stderr}")
