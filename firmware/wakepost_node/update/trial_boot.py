"""Boots an update on trial, and then keeps it or goes back to the code that ran before.

A board also holds this file as `update/wakepost_trial.py`, which only USB replaces. `main.py` loads that copy when
there is no `bundle.a`, which is so from the start of a trial to its end. It therefore imports no other firmware.

Each step is one rename, which littlefs makes atomic, and the next boot repeats a step that a power cut interrupted.
"""

import json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

BUNDLE = "bundle.a"
SETTINGS = "wakepost.json"
NEW_BUNDLE = "update/bundle.new"  # on trial
NEW_SETTINGS = "update/settings.new"
SAFE_BUNDLE = "update/bundle.safe"  # what a rollback returns to
SAFE_SETTINGS = "update/settings.safe"
OLD_BUNDLE = "update/bundle.old"  # what a revert returns to
OLD_SETTINGS = "update/settings.old"
DOWNLOAD = "update/download"
TEXT = "update/text"  # the first part of the download, decompressed
STATUS = "update/status"

MAX_BOOTS = 3  # in one trial
MAX_TRIALS = 3  # of an update that does not reach the gateway, which may merely be off
UNREACHABLE = "it did not reach the gateway"
RETRY_MS = 10000


class UpdateFiles:
    """The board's file system, with the status of the last update that it was offered.

    The status holds the offer's `serial`, `id` and `size`, its `phase`, and the `cause` of a failure.
    """

    def __init__(
        self, root: str, open_file: "Callable[..., Any]", rename: "Callable[[str, str], None]"
    ) -> None:
        self.root = root
        self.open_file = open_file
        self.rename_file = rename

    def open(self, path: str, mode: str = "rb") -> "Any":
        return self.open_file(self.root + path, mode)

    def rename(self, source: str, target: str) -> None:
        """Does nothing if there is no such file."""
        try:
            self.rename_file(self.root + source, self.root + target)
        except OSError as error:
            if error.args[0] != 2:  # ENOENT
                raise

    def load(self, path: str) -> "dict[str, Any]":
        """A JSON object, which is empty if the file is missing or damaged."""
        try:
            with self.open(path) as file:
                return dict(json.loads(file.read().decode()))
        except (OSError, ValueError, TypeError):
            return {}

    def save(self, path: str, document: "dict[str, Any]") -> None:
        with self.open("update/new", "wb") as file:
            file.write(json.dumps(document).encode())
        self.rename("update/new", path)


class TrialBoot(UpdateFiles):
    running = False  # whether this boot runs the update

    def choose(self) -> str:
        """Counts this boot, and returns the bundle to run."""
        status = self.load(STATUS)
        if status.get("phase") == "trial" and status["boots"] < MAX_BOOTS:
            status["boots"] += 1
            self.running = self._record(status)
        if self.running:
            return NEW_BUNDLE
        self._end_trial(status)
        return BUNDLE

    def finish(self, sleep_ms: int, error: "BaseException | None") -> int:
        """Call it after the wake, with the exception that ended it, if any. Returns the milliseconds to sleep."""
        if not self.running:
            return sleep_ms
        try:
            status = self.load(STATUS)
            if status.get("phase") == "trial" and error is not None:
                status.update(phase="rolled back", cause=("%s: %s" % (type(error).__name__, error))[:120])
                self._record(status)
            elif status.get("phase") == "trial":
                status["cause"] = status["cause"] or UNREACHABLE
                if self._record(status) and status["boots"] < MAX_BOOTS:
                    return min(sleep_ms, RETRY_MS)
            self._end_trial(status)
            return sleep_ms if status.get("phase") == "confirmed" and error is None else 1000
        except Exception:  # the board must still sleep, and the next boot tries again
            return RETRY_MS

    def _end_trial(self, status: "dict[str, Any]") -> None:
        if status.get("phase") == "confirmed":
            self.rename(SAFE_BUNDLE, OLD_BUNDLE)
            self.rename(SAFE_SETTINGS, OLD_SETTINGS)
            self.rename(NEW_SETTINGS, SETTINGS)
            self.rename(NEW_BUNDLE, BUNDLE)
            return
        if status.get("phase") == "trial":
            retry = status["cause"] == UNREACHABLE and status["trials"] < MAX_TRIALS
            status["phase"] = "retrying" if retry else "rolled back"
            status["cause"] = status["cause"] or "it hung or was reset %d times" % MAX_BOOTS
            self._record(status)
        self.rename(SAFE_BUNDLE, BUNDLE)

    def _record(self, status: "dict[str, Any]") -> bool:
        """Returns whether it could. Full flash must not prevent a rollback."""
        try:
            self.save(STATUS, status)
        except OSError:
            return False
        return True
