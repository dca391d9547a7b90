"""The files of an update. A board's `update/wakepost_trial.mpy` holds this too, so it imports no other firmware."""

import json

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

BUNDLE = "update/bundle"  # not in the root, where each rename would slow every later look-up
SETTINGS = "wakepost.json"
UPDATED_SETTINGS = "update/settings"  # if it exists, it holds the settings in force; see `trial_boot`
NEW_BUNDLE = "update/bundle.new"  # on trial
NEW_SETTINGS = "update/settings.new"
SAFE_BUNDLE = "update/bundle.safe"  # what a rollback returns to
SAFE_SETTINGS = "update/settings.safe"
OLD_BUNDLE = "update/bundle.old"  # what a revert returns to
OLD_SETTINGS = "update/settings.old"
DOWNLOAD = "update/download"
UNPACKED = "update/unpacked"  # the download, decompressed
STATUS = "update/status"

UNREACHABLE = "it did not reach the gateway"  # a cause in the status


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
                return dict(json.load(file))
        except (OSError, ValueError, TypeError):
            return {}

    def load_settings(self) -> "dict[str, Any]":
        """Those that were last flashed or confirmed."""
        return self.load(UPDATED_SETTINGS) or self.load(SETTINGS)

    def save(self, path: str, document: "dict[str, Any]") -> None:
        with self.open("update/new", "wb") as file:
            file.write(json.dumps(document).encode())
        self.rename("update/new", path)
