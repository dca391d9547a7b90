"""Board profiles, one TOML file each: what `flash` must know of a board, and what `sim` charges its battery.

MicroPython publishes no checksums. Each `sha256` here is one on which unrelated public projects that
downloaded the image agree.
"""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field

from wakepost_gateway.config.reader import Table, read_toml, spelled
from wakepost_gateway.errors import UserError

Chip = Literal["esp32", "esp32c2", "esp32c3", "esp32c5", "esp32c6", "esp32s2", "esp32s3"]
Pin = Annotated[int, Meta(ge=0, le=63)]
Current = Annotated[float, Meta(gt=0, le=100_000)]

_FOLDER = Path(__file__).parent
_BOOTLOADER_OFFSETS = {"esp32": 0x1000, "esp32s2": 0x1000, "esp32c5": 0x2000}


class Image(Table):
    url: Annotated[str, spelled(r"https?://\S+", "an https:// address")]
    offset: int
    sha256: Annotated[str, spelled("[0-9a-fA-F]{64}", "64 hexadecimal digits")] | None = None

    def __post_init__(self) -> None:
        if self.url.startswith("http:") and not self.sha256:
            raise ValueError("url must start with https://, unless sha256 is given")


class Pins(Table):
    """GPIO numbers."""

    usable: list[Pin]  # free for sensors: not flash, console or modem
    analog: list[Pin]  # on ADC1, which works while the radio is on
    wake: list[Pin]  # can end a deep sleep
    sda: Pin
    scl: Pin
    input_only: list[Pin] = field(default_factory=list)

    def __post_init__(self) -> None:
        roles = {"analog": self.analog, "wake": self.wake, "sda": [self.sda], "scl": [self.scl]}
        for key, pins in roles.items():
            if strays := set(pins) - set(self.usable):
                raise ValueError(f"{key} names GPIO {min(strays)}, which is not among the usable pins")
        if self.sda == self.scl:
            raise ValueError("scl must differ from sda")


class Battery(Table):
    pin: Pin
    divider: Annotated[float, Meta(ge=1, le=100)]  # the battery's voltage over the pin's
    cutoff_v: Annotated[float, Meta(ge=0, le=100)] = 3.2  # below this the board stays asleep


class Led(Table):
    pin: Pin
    level: Literal[0, 1] = 1  # the level that lights it


class Modem(Table):
    tx: Pin  # as the ESP32 sees it
    rx: Pin
    model: Literal["sim7000", "bg96"]
    power_pin: Pin | None = None
    power_level: Literal[0, 1] = 1  # the level that presses the modem's power key
    baud: Annotated[int, Meta(ge=9600, le=921600)] = 115200


class Currents(Table):
    sleep_ua: Current  # deep sleep, with RTC memory kept
    awake_ma: Current  # the processor runs, and the radio is off or dozing
    radio_ma: Current  # joining, listening or waiting for an answer
    transmit_ma: Current


class Profile(Table):
    name: str
    chip: Chip
    image: Image
    pins: Pins
    currents: Currents
    battery: Battery | None = None
    led: Led | None = None
    modem: Modem | None = None
    # For the simulator. The two times are guesses until someone measures a board.
    boot_ms: Annotated[int, Meta(ge=0, le=60_000)] = 500  # from deep sleep to the firmware's first line
    tls_ms: Annotated[int, Meta(ge=0, le=60_000)] = 700  # the processor's share of a P-256 handshake
    flash_kb: Annotated[int, Meta(ge=64)] = 2048  # the file system, over which littlefs spreads its erases
    flash_cycles: Annotated[int, Meta(ge=1)] = 100_000  # erases that a block is rated for

    def __post_init__(self) -> None:
        if self.image.offset != (offset := _BOOTLOADER_OFFSETS.get(self.chip, 0)):
            raise ValueError(f"image.offset must be {offset:#x}, where {self.chip} boots from")


def is_file(board: str) -> bool:
    return board.lower().endswith(".toml")


def profile_names() -> list[str]:
    return sorted(path.stem for path in _FOLDER.glob("*.toml"))


def load_profile(board: str, folder: Path = Path()) -> Profile:
    """`board` is a name such as "esp32c3", or the path of the user's own .toml file, taken from `folder`."""
    if is_file(board):
        return read_toml(folder / board, Profile)
    for name in profile_names():
        if name.replace("-", "") == board.lower().replace("-", ""):
            return read_toml(_FOLDER / f"{name}.toml", Profile)
    from wakepost_gateway.config.mistakes import suggest

    raise UserError(f"No board is called {board!r}. {suggest(board, profile_names())} Or give a .toml file.")
