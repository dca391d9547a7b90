"""Damages the simulated gateway's card, and lets the gateway's real store find and salvage the damage."""

import json
import sqlite3
from contextlib import closing, suppress
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

from wakepost_gateway.store.database import Database
from wakepost_gateway.store.journal import Batch
from wakepost_gateway.store.records import SEGMENT, MessageRecord
from wakepost_tools.sim.virtual.server import Disk


def damage_card(disk: Disk, random: Random) -> set[tuple[str, int]] | None:
    """Flips one bit among the queued messages of a stopped gateway. Returns None if nothing is queued.

    Otherwise it returns the device and `seq` of each message that the flip has destroyed. It spares packs.
    """
    records = dict(sorted(disk.database.scan("")))
    segments = {
        key: SEGMENT.decode(value) for key, value in records.items() if key.startswith(SEGMENT.prefix)
    }
    keys = [
        key for key, messages in segments.items() if not any(each[0].endswith("/packs") for each in messages)
    ]
    if not keys:
        return None
    value = bytearray(records[key := random.choice(keys)])
    value[random.randrange(len(value))] ^= 1 << random.randrange(8)
    with TemporaryDirectory() as folder:
        path = Path(folder, "wakepost.db")
        with closing(Database(path)) as database:
            database.commit(Batch(0, dict(records), True))
        with closing(sqlite3.connect(path)) as file, file:
            file.execute("UPDATE records SET value = ? WHERE key = ?", (value, key))
        with closing(Database(path)) as database:
            disk.replace(dict(database.scan("")))
    return {identity for message in segments[key] if (identity := _identify(message))}


def _identify(message: MessageRecord) -> tuple[str, int] | None:
    with suppress(ValueError, LookupError, TypeError):
        return message[0].split("/")[-2], json.loads(message[1])["seq"]
    return None
