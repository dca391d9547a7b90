"""Copies a database and its commit log to one verified file, without holding up the gateway that writes them."""

import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from shutil import copyfile

from wakepost_gateway.store.checksum import CorruptRecord
from wakepost_gateway.store.commits.last_commit import LastCommit
from wakepost_gateway.store.commits.log import SUFFIXES, read_rows, replay
from wakepost_gateway.store.commits.position import Position
from wakepost_gateway.store.commits.unfolded import Unfolded
from wakepost_gateway.store.disk import schema
from wakepost_gateway.store.disk.check import check

ATTEMPTS = 10  # A busy gateway may write over a file of its log just as that is being copied.


def write_snapshot(database: Path, snapshot: Path) -> None:
    """`snapshot` is not synced, and other files are left beside it. Damage raises one of `schema.ERRORS`."""
    with database.open("rb") as file:
        schema.check_header(file.read(100))
    with closing(schema.connect(database, "ro")) as live, closing(sqlite3.connect(snapshot)) as copy:
        copy.execute("PRAGMA synchronous = OFF")  # The gateway's commits would wait behind so large a sync.
        if not schema.is_current(live, database):  # Format 1 has no commit log, and no checksums.
            live.backup(copy)
            return schema.check_structure(copy)
        for _ in range(ATTEMPTS):
            with live:
                live.execute("BEGIN")
                folded = schema.folded_position(live)
                noted = LastCommit(database).read()  # The folds so far depend on no later commit.
                unfolded, position = _read_log(database, snapshot, folded)
                if position.number >= noted.number:
                    live.backup(copy)
                    check(copy)
                    return schema.write_fold(copy, unfolded.changes(), position)
    raise CorruptRecord("a recent commit is damaged or missing")


def _read_log(database: Path, snapshot: Path, folded: Position) -> tuple[Unfolded, Position]:
    """It reads a copy, since copying is far quicker than reading."""
    for suffix in SUFFIXES:
        with suppress(FileNotFoundError):
            copyfile(f"{database}{suffix}", f"{snapshot}{suffix}")
    unfolded = Unfolded()
    return unfolded, replay(read_rows(snapshot), folded, unfolded.add)
