"""Measures whole wakes of a device that `wakepost init` and `wakepost flash` set up, against the real gateway."""

import json
import shutil
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from wakepost_gateway.errors import UserError
from wakepost_gateway.store.accounts import digest, pre_shared_key
from wakepost_tools.bench import servers
from wakepost_tools.bench.device.interpreter import HEAP_SIZES_KB, SENSOR, Interpreter
from wakepost_tools.bench.device.updates import measure_updates
from wakepost_tools.bench.timing import run_command

SITE, NAME = "acme/izmir", "greenhouse-north-07"
UNIX_NAMES = "greenhouse-north-08", "greenhouse-north-09", "greenhouse-north-10"  # These have no pins.
FULL_BACKLOG = 6000
# How many times in a row a heap must do. One that is just too small may, if acknowledgements happen to come early.
DRAINS = 3

# The types of TLS record [RFC 5246 6.2.1].
_CHANGE_CIPHER_SPEC, _ALERT, _HANDSHAKE, _APPLICATION_DATA = b"\x14", b"\x15", b"\x16", b"\x17"
# What a client must compute for each of the server's handshake messages. For Certificate it verifies the one that the
# gateway sends. For ServerKeyExchange it verifies a signature, makes a key pair and derives the shared secret.
_PUBLIC_KEY_OPERATIONS = {11: 1, 12: 3}


class WakeRow(NamedTuple):
    measure: str
    ours: int
    peer_certificates: int | None = None
    peer_psk: int | None = None
    target: int | None = None


def measure_wakes(micropython: Interpreter, folder: Path) -> list[WakeRow]:
    tls_port, plain_port = servers.free_port(), servers.free_port()
    run_command(folder, "init", "--site", SITE, "--host", "localhost")
    config = (folder / "wakepost.toml").read_text(encoding="utf-8")
    config = servers.with_ports(config, tls_port, plain_port, servers.free_port())
    config = 'clock = "trusted"\n' + config  # As on a Pi with NTP, so that CONNACK carries the time.
    (folder / "wakepost.toml").write_text(config, encoding="utf-8")
    (folder / "steady.py").write_text(SENSOR, encoding="utf-8")
    flash = partial(run_command, folder, "flash", "--wifi", "bench")
    flash(NAME, "--sensor", "sht4x", "--output", NAME)
    flash(*UNIX_NAMES, "--sensor", "steady.py", "--output", ".")
    board, with_tls, without_tls, updated = (folder / name for name in (NAME, *UNIX_NAMES))
    settings = without_tls / "wakepost.json"
    settings.write_text(json.dumps(json.loads(settings.read_bytes()) | {"tls": False, "port": plain_port}))

    with servers.gateway(folder, tls_port, config):
        wakes = [micropython.probe("wake_probe", "routine", board)]
        wakes += [micropython.probe("wake_probe", "umqtt", board, psk) for psk in ("", _psk(board).hex())]
        most_reads = micropython.probe("wake_probe", "after_outages", board)
        heap_kb, tls_heap_kb = (_least_heap_kb(micropython, each) for each in (without_tls, with_tls))
        updates = measure_updates(micropython, updated, partial(run_command, folder))

    def row(measure: str, figure: Callable[[Any], int], target: int | None = None) -> WakeRow:
        ours, certificates, psk = map(figure, wakes)
        return WakeRow(measure, ours, certificates, psk, target)

    return [
        WakeRow("littlefs reads", wakes[0]["flash_reads"], target=1000),
        WakeRow("  at most, after outages", most_reads, target=1000),
        row("TCP payload, both ways", lambda wake: wake["bytes_up"] + wake["bytes_down"], 650),
        row("Public-key operations", _public_key_operations, 0),
        row("Round trips", lambda wake: 1 + len(wake["replies"])),
        row("  TCP", lambda wake: 1),
        row("  TLS", lambda wake: _count_replies(wake, _HANDSHAKE, _CHANGE_CIPHER_SPEC)),
        row("  MQTT", lambda wake: _count_replies(wake, _APPLICATION_DATA), 1),
        row("  closing", lambda wake: _count_replies(wake, _ALERT, b"")),
        WakeRow(f"Least heap in kB, to drain {FULL_BACKLOG:,} readings", tls_heap_kb, target=80),
        WakeRow("  without TLS", heap_kb),
        WakeRow("  to send one reading", updates.routine_heap_kb),
        WakeRow("  to update the whole firmware", updates.heap_kb, target=updates.routine_heap_kb),
        WakeRow("TCP payload of that update's wakes", updates.firmware_bytes, target=40_000),
        WakeRow("  added by a changed driver", updates.driver_bytes, target=3000),
    ]


def _psk(board: Path) -> bytes:
    return pre_shared_key(digest(json.loads((board / "wakepost.json").read_bytes())["secret"].encode()))


def _least_heap_kb(micropython: Interpreter, board: Path) -> int:
    """The smallest heap on which one wake sends a full backlog and its `state`."""
    for _ in range(2):
        micropython.run("wakepost_node.hw.unix", board, 900_000)
    routine_kb = micropython.routine_heap_kb(board)
    micropython.probe("probe", "gather", board, FULL_BACKLOG - 1, "with state")

    def drains(heap_kb: int) -> bool:
        copy = board.with_name("trial")
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(board, copy)
        done = micropython.run("wakepost_node.hw.unix", copy, 900_000, heap_kb=heap_kb)
        return not done.returncode and '"error"' not in done.stdout and not any(copy.glob("data/telemetry*"))

    # A heap that is too small fails at once, and a drain takes a second, so this counts up.
    for heap_kb in range(routine_kb, HEAP_SIZES_KB.stop):
        if all(drains(heap_kb) for _ in range(DRAINS)):
            return heap_kb
    raise UserError(f"The backlog did not drain in a heap of {HEAP_SIZES_KB[-1]} kB.")


def _count_replies(wake: Any, *record_types: bytes) -> int:
    """How many round trips brought a reply that starts with one of these types of TLS record."""
    return sum(bytes.fromhex(reply[:2]) in record_types for reply in wake["replies"])


def _public_key_operations(wake: Any) -> int:
    messages = _handshake_messages(bytes.fromhex(wake["replies"][0]))
    return sum(_PUBLIC_KEY_OPERATIONS.get(kind, 0) for kind in messages)


def _handshake_messages(received: bytes) -> Iterator[int]:
    """The type of each handshake message in the server's answer to ClientHello."""
    messages = b""
    while received.startswith(_HANDSHAKE):
        end = 5 + int.from_bytes(received[3:5])
        messages, received = messages + received[5:end], received[end:]
    while messages:
        yield messages[0]
        messages = messages[4 + int.from_bytes(messages[1:4]) :]
