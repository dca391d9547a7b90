"""Runs on MicroPython, on a folder from `flash --output`, and prints one measurement of whole wakes as JSON.

`wake_probe.py MEASUREMENT FOLDER ARGUMENT...`
"""

import json
import os
import sys
import time

from probe import READING, TOPIC, CountingSocketModule  # type: ignore[import-not-found]

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

vfs: "Any" = __import__("vfs")
tls: "Any" = __import__("tls")

_BLOCK_BYTES, _BLOCKS = 4096, 512  # the file system of a 4 MB board
_POWER_ON, _DEEP_SLEEP = 1, 4
_OUTAGES = 25


class Flash:
    """A block device that counts its reads. It is a file, since each garbage collection would scan it in the heap."""

    def __init__(self, path: str) -> None:
        self._file = open(path, "w+b")  # noqa: SIM115 - it lasts as long as the process
        self._file.write(bytes(_BLOCK_BYTES * _BLOCKS))
        self.reads = 0

    def readblocks(self, block: int, buffer: bytearray, offset: int) -> None:
        self.reads += 1
        self._file.seek(block * _BLOCK_BYTES + offset)
        self._file.readinto(buffer)

    def writeblocks(self, block: int, data: bytes, offset: int) -> None:
        self._file.seek(block * _BLOCK_BYTES + offset)
        self._file.write(data)

    def ioctl(self, request: int, block: int) -> int:
        return {4: _BLOCKS, 5: _BLOCK_BYTES}.get(request, 0)


class Hardware:
    """The `machine`, `network` and `esp32` modules and all their objects, for a board with an SHT4x on Wi-Fi."""

    DEEPSLEEP_RESET = _DEEP_SLEEP

    def __init__(self) -> None:
        self.stored = b""
        self.is_offline = False

    def __getattr__(self, name: str) -> "Any":
        return self

    def __call__(self, *arguments: "Any", **options: "Any") -> "Any":
        return self

    def reset_cause(self) -> int:
        return _DEEP_SLEEP if self.stored else _POWER_ON

    def memory(self, data: bytes = b"") -> bytes:
        self.stored = data or self.stored
        return self.stored

    def scan(self) -> "list[Any]":
        return [(b"bench", bytes(6), 6, -60, 3, False)]

    def status(self, what: str = "") -> int:
        return -60 if what else 1010

    def ifconfig(self) -> tuple[str, ...]:
        return ("127.0.0.1",) * 4

    def config(self, *what: str, **options: "Any") -> int:
        if self.is_offline:
            raise OSError("an outage")
        return 6  # the channel

    def readfrom(self, address: int, count: int) -> bytes:
        return b"\x66\x66\x93\xbe\xef\x92"


class TimeWithoutSleep:
    """The `time` module. No hardware here needs a wait, and none of the counts depends on one."""

    def __getattr__(self, name: str) -> "Any":
        return getattr(time, name)

    def sleep_ms(self, duration_ms: int) -> None:
        pass


class Board:
    """Boots the folder's own `main.py` from littlefs, as an ESP32 does."""

    def __init__(self, folder: str) -> None:
        names = [name for name in os.listdir(folder) if name != "update"]
        names += ["update/" + name for name in os.listdir(folder + "/update")]
        files = {name: _read(folder + "/" + name) for name in names}
        self.flash, self.hardware = Flash(folder + ".flash"), Hardware()
        vfs.VfsLfs2.mkfs(self.flash)
        self._mount()
        os.mkdir("update")
        for name, data in files.items():
            with open(name, "wb") as file:
                file.write(data)

    def wake(self) -> "dict[str, Any]":
        """Counts from the mounting of the file system to deep sleep."""
        modules: Any = sys.modules
        modules.clear()
        modules.update(
            machine=self.hardware, network=self.hardware, esp32=self.hardware, time=TimeWithoutSleep()
        )
        sockets = CountingSocketModule()
        self.flash.reads = 0
        self._mount()
        exec(_read("main.py"), {"__name__": "__main__"})
        return dict({} if self.hardware.is_offline else sockets.totals(), flash_reads=self.flash.reads)

    def skip_sleep(self) -> None:
        """Makes the next report due, leaving the clock true."""
        RtcState: Any = sys.modules["wp_wake"].RtcState

        memory: Any = self.hardware.memory
        rtc = RtcState(memory(), memory)
        assert bool(rtc.failures or any(rtc.in_flash)) == self.hardware.is_offline, rtc.last_error
        rtc.sample_at = rtc.report_at = rtc.retry_at = 0
        rtc.save()

    def _mount(self) -> None:
        for _, path in vfs.mount():
            vfs.umount(path)
        vfs.mount(vfs.VfsLfs2(self.flash), "/")


def routine(folder: str) -> object:
    """The third wake after flashing. The first two subscribe, and learn the broker's limits."""
    board = Board(folder)
    for _ in range(3):
        counts = board.wake()
        board.skip_sleep()
    return counts


def after_outages(folder: str) -> object:
    """The most reads in a routine wake, over outages that fill the log of the data folder many times."""
    board, most = Board(folder), 0
    for outage in range(_OUTAGES):
        for is_offline in [True] * (outage % 5 + 1) + [False] * 3:
            board.hardware.is_offline = is_offline
            reads = board.wake()["flash_reads"]
            board.skip_sleep()
        most = max(most, reads)
    return most


def umqtt(folder: str, psk: str) -> object:
    """umqtt.simple publishes one reading with the board's login, with this hexadecimal key or else certificates."""
    settings = json.loads(_read(folder + "/wakepost.json"))
    context = tls.SSLContext(tls.PROTOCOL_TLS_CLIENT)
    if psk:
        context.psk_identity, context.psk_key = settings["name"], bytes.fromhex(psk)
        context.set_ciphers(["TLS-PSK-WITH-AES-128-GCM-SHA256"])
    else:
        context.load_verify_locations(_read(folder + "/" + settings["ca"]))
    sockets = CountingSocketModule()
    modules: Any = sys.modules
    modules["ussl"] = context  # this release of umqtt.simple calls `ussl.wrap_socket`
    name, host = settings["name"], settings["host"]
    client = __import__("umqtt.simple", None, None, ["MQTTClient"]).MQTTClient(
        name, host, settings["port"], name, settings["secret"], ssl=True, ssl_params={"server_hostname": host}
    )
    client.connect()
    client.publish(TOPIC, READING, False, 1)
    client.disconnect()
    return sockets.totals()


def _read(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
