"""Boots an update on trial, and then keeps it or goes back to the code that ran before.

This is not in the bundle. A board holds it, linked with `files`, as `update/wakepost_trial.mpy`, which only USB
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
    UPDATED_SETTINGS,
    UpdateFiles,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_BOOTS = 3  # in one trial
MAX_TRIALS = 3  # of an update that does not reach the gateway, which may merely be off
RETRY_MS = 10000


class TrialBoot(UpdateFiles):
    on_littlefs = True

    @classmethod
    def on_board(cls, root: str) -> "TrialBoot":
        vfs = __import__("vfs")
        trial = cls(root, open, __import__("os").rename)
        trial.on_littlefs = any(isinstance(mounted[0], vfs.VfsLfs2) for mounted in vfs.mount())
        return trial

    def choose(self) -> str:
        """Counts this boot, and returns the bundle to run."""
        status = self.load(STATUS)
        if status.get("phase") == "trial" and status["boots"] < MAX_BOOTS:
            status["boots"] += 1
            if self._record(status):
                return NEW_BUNDLE
        self._end_trial(status)
        return BUNDLE

    def finish(self, sleep_ms: int, error: "BaseException | None") -> int:
        """Call it after a wake on trial, with any exception that ended it. Returns the milliseconds to sleep."""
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

    def _end_trial(self, status: "dict[str, Any]") -> None:
        if status.get("phase") == "confirmed":
            self.rename(SAFE_BUNDLE, OLD_BUNDLE)
            self.rename(SAFE_SETTINGS, OLD_SETTINGS)
            self.rename(NEW_SETTINGS, UPDATED_SETTINGS)
            # On littlefs each change in the root folder slows every later look-up. So there `wakepost.json` is
            # replaced only when somebody stops the board to see its files, in `hw.esp32.stop_for_developer`.
            if not self.on_littlefs:
                self.rename(UPDATED_SETTINGS, SETTINGS)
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
