"""A stand-in ESP32: the firmware's real `main.py` runs on unix MicroPython, over the stand-ins in `esp32_parts`."""

import json
import shutil
import subprocess
from pathlib import Path

import wakepost_node
from host_tests.support.programs.processes import program
from wakepost_tools.flash.plan import bundle, compiler

FIRMWARE = Path(wakepost_node.__file__).parent
PARTS = Path(__file__).with_name("esp32_parts")
POWER_ON, RESET, WATCHDOG, DEEP_SLEEP = 1, 2, 3, 4


class Esp32:
    """`folder` is the board's file system. `world` is everything else, and lasts from one boot to the next.

    Waiting costs no real time, and only the names in `world["hosts"]`, and loopback, can be reached.
    """

    def __init__(self, folder, **world):
        self.folder = Path(folder)
        self.world = {
            "chip": "esp32",
            "hosts": {},
            "access_points": [],  # [ssid, password, bssid in hex, dBm]; with none listed, any network joins
            "wlan_statuses": [],  # what `status()` says first, one for each call
            "modem": {},
            "i2c": {},  # by address: {"read": hex} or {"registers": {start: hex}}
            "levels": {},  # by pin
            "microvolts": {},  # by pin; a half-full cell behind a divider of two, unless set
            "ticks_ms": 0,
            **world,
        }
        self.power_on()

    def install(self, settings, **user_files):
        """What `wakepost flash` does, but from source."""
        self.code = {path: source.encode() for path, source in compiler.firmware_sources().items()}
        self.folder.mkdir(exist_ok=True)
        shutil.copy(FIRMWARE / "hw" / "main.py", self.folder)
        (self.folder / compiler.TRIAL_LOADER).parent.mkdir(exist_ok=True)
        (self.folder / compiler.TRIAL_LOADER).write_bytes(compiler.trial_loader())
        (self.folder / "wakepost.json").write_text(json.dumps(settings))
        return self.change_code({f"user/{name}.py": source for name, source in user_files.items()})

    def change_code(self, sources):
        """Adds files to the bundle that `install` wrote, or replaces them."""
        self.code |= {path: source.encode() for path, source in sources.items()}
        (self.folder / bundle.FILE).write_bytes(bundle.pack(self.code))
        return self

    def power_on(self):
        """Empties RTC memory, and sets the clock to the year 2000."""
        self.world.update(reset_cause=POWER_ON, wake_reason=0, memory="", clock_ms=0, sleep_ms=0)

    def set_pin(self, pin, level, wakes=True):
        """Changes a pin during sleep. If the board was set to wake on that level, the next boot is immediate."""
        self.world["levels"][str(pin)] = level
        for reason, (watched, awaited) in self.world.get("wake_on", {}).items():
            if wakes and (watched, awaited) == (pin, level):
                self.world.update(wake_reason=int(reason), sleep_ms=0)

    def boot(self, **this_boot):
        """Sleeps as the last boot asked, then runs to "deep sleep", "watchdog" or "repl", which it returns.

        `output` is then what was printed, and `events` what the stand-ins were asked to do.
        """
        self.world["clock_ms"] += self.world["sleep_ms"]
        done = subprocess.run(
            [program("micropython"), PARTS / "boot.py", self.folder],
            input=json.dumps({**self.world, **this_boot}),
            capture_output=True,
            text=True,
            timeout=60,
        )
        self.output, marker, left = done.stdout.rpartition("\0")
        assert marker, done.stdout + done.stderr
        world = json.loads(left)
        self.events = world.pop("events")
        self.world.update({key: value for key, value in world.items() if key not in this_boot})
        return world["ended"]
