"""`wakepost.json`, which `wakepost flash` writes to the board. `docs/reference/firmware.md` explains each key."""

from binascii import crc32

from wakepost_node import VERSION, const
from wakepost_node.payload import encode

TYPE_CHECKING = const(False)
if TYPE_CHECKING:
    from typing import Any

FILE = "wakepost.json"
FORMAT = 1
USER_FOLDER = "user"
DATA_FOLDER = "data"
TYPES = ("alarm", "reply", "count", "status", "state", "telemetry", "diagnostics", "config", "command")
MAX_SENSORS = 12
MAX_WATCHED = 2  # an ESP32 has two wake sources that can each wait for a level of their own


class Settings:
    """Raises `ValueError`, naming the cause, for values that a board could not run on."""

    def __init__(self, values: "dict[str, Any]", check: bool = True) -> None:
        """`check` validates the intervals and thresholds too. A board does that only after a reset."""
        get = values.get
        if get("version") != FORMAT:
            raise ValueError("%s is not of version %d; flash the board again" % (FILE, FORMAT))
        for key in ("site", "name", "host", "types"):
            if not get(key):
                raise ValueError("%s lacks '%s'" % (FILE, key))
        # Lets the device notice that it has been flashed with other settings or firmware.
        self.fingerprint = crc32((VERSION + encode(values)).encode())

        self.name: str = values["name"]
        self.prefix = ("%s/%s/" % (values["site"], self.name)).encode()
        self.secret: str | None = get("secret")
        self.user: str | None = get("user", self.name if self.secret else None)

        self.host: str = values["host"]
        self.address: str | None = get("address")
        self.tls: bool = get("tls", True)
        self.port: int = get("port", 8883 if self.tls else 1883)
        self.server_name: str = get("server_name", self.host)
        self.psk: str | None = get("psk")  # in hexadecimal
        self.psk_identity: str | None = get("psk_identity")
        self.ca: str | None = get("ca", "ca.der")
        self.certificate: str | None = get("certificate")
        self.key: str | None = get("key")
        self.ntp: str | None = get("ntp")
        self.wifi: dict[str, Any] | None = get("wifi")
        self.cellular: dict[str, Any] | None = get("cellular")

        self.mode: str = get("mode", "sleep")
        self.cautious: bool = get("cautious", False)
        self.keep_alive_s: int = get("keep_alive_s", 300 if self.cellular else 60)
        self.join_s: int = get("join_s", 180 if self.cellular else 15)
        self.timeout_s: int = get("timeout_s", 30 if self.cellular else 10)
        self.wake_s: int = get("wake_s", 300 if self.cellular else 60)
        self.backlog: int = get("backlog", 6000)

        self.sensors: list[dict[str, Any]] = get("sensors", [])
        # The inputs that wake the board.
        self.watched = [each for each in self.sensors if each["driver"] == "pulse" or each.get("wake")]
        self.commands: list[str] = get("commands", [])
        self.outputs: dict[str, int] = get("outputs", {})
        self.battery: dict[str, Any] | None = get("battery")
        self.cutoff_v: float = (self.battery or {}).get("cutoff_v", 3.2)
        self.led: dict[str, Any] | None = get("led")

        # The defaults for what a `config` message may change.
        self.config: dict[str, Any] = {
            "interval_s": get("interval_s", 900),
            "thresholds": get("thresholds", {}),
            "diagnostics": get("diagnostics", False),
        }
        if "sample_s" in values:
            self.config["sample_s"] = values["sample_s"]
        if check:
            from wakepost_node.config import check_config

            check_config(self.config)

        self.types: dict[str, tuple[int, bool, int]] = {}  # QoS, retain, and expiry in seconds or 0
        for kind in TYPES:
            if kind not in values["types"]:
                raise ValueError("%s lacks the message type '%s'" % (FILE, kind))
            row = values["types"][kind]
            self.types[kind] = (row["qos"], row.get("retain", False), row.get("expiry_s") or 0)

        if self.mode not in ("sleep", "connected"):
            raise ValueError("mode must be 'sleep' or 'connected'")
        if len(self.sensors) > MAX_SENSORS:
            raise ValueError("a board takes at most %d sensors" % MAX_SENSORS)
        if len(self.watched) > MAX_WATCHED:
            raise ValueError("at most %d inputs can count pulses or wake the board" % MAX_WATCHED)
