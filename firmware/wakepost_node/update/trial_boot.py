"""Boots an update on trial, and then keeps it or goes back to the code that ran before.

This is not in the bundle. A board holds it, linked with `files`, as `update/wakepost_trial.py`, which only USB
replaces. `main.py` loads that when there is no `update/bundle`, which is so throughout a trial.

Each step is one rename, which littlefs makes atomic, and the next boot repeats a step that a power cut interrupted.
"""

from wakepost_node.update.files import (
    BUNDLE,
    NEW_BUNDLE,
    NEW_SETTINGS,
    OLD_BUNDLE,
    OLD_SETTINGS,
    SAFE_BUNDLE,
    SAFE_SETTINGS,
    SETTINGS,
    STATUS,
    UNREACHABLE,
    UpdateFiles,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_BOOTS = 3  # in one trial
MAX_TRIALS = 3  # of an update that does not reach the gateway, which may merely be off
RETRY_MS = 10000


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
            if self.load(NEW_SETTINGS) != self.load(SETTINGS):  # each change in the root slows every look-up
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
