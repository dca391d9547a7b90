"""Board profiles, one TOML file each: the image and pins that `flash` needs, and the currents that `sim` uses.

MicroPython publishes no checksums. Each `sha256` here is one on which unrelated public projects that downloaded the
image agree.
"""

from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, field

from wakepost_gateway.config.reader import Table, matching, read_toml
from wakepost_gateway.errors import UserError

Chip = Literal["esp32", "esp32c2", "esp32c3", "esp32c5", "esp32c6", "esp32s2", "esp32s3"]
Pin = Annotated[int, Meta(ge=0, le=63)]
Current = Annotated[float, Meta(gt=0, le=100_000)]
Milliseconds = Annotated[int, Meta(ge=0, le=60_000)]

_IMPORT_READS = 800  # littlefs reads in a routine wake, rounded from `wakepost bench device`
_READ_US = 300  # for each, with the loading of what it read; a guess
_FOLDER = Path(__file__).parent
_BOOTLOADER_OFFSETS = {"esp32": 0x1000, "esp32s2": 0x1000, "esp32c5": 0x2000}


class Image(Table):
    """Where to download MicroPython, and the flash offset at which to write it."""

    url: Annotated[str, matching(r"https?://\S+", "an https:// address")]
    offset: int
    sha256: Annotated[str, matching("[0-9a-fA-F]{64}", "64 hexadecimal digits")] | None = None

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
            if unusable := set(pins) - set(self.usable):
                raise ValueError(f"{key} names GPIO {min(unusable)}, which is not among the usable pins")
        if self.sda == self.scl:
            raise ValueError("scl must differ from sda")


class Battery(Table):
    """An analog input that measures the battery through a voltage divider."""

    pin: Pin
    divider: Annotated[float, Meta(ge=1, le=100)]  # the battery's voltage divided by the pin's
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
    min_v: Annotated[float, Meta(gt=0, le=100)] | None = None  # on a battery below this it browns out


class Currents(Table):
    """The current that the board draws in each state."""

    sleep_ua: Current  # deep sleep, with RTC memory kept
    awake_ma: Current  # the processor runs, and the radio is off or in modem sleep
    radio_ma: Current  # joining, listening or waiting for an answer
    transmit_ma: Current


class Profile(Table):
    """One kind of board."""

    name: str
    chip: Chip
    image: Image
    pins: Pins
    currents: Currents
    battery: Battery | None = None
    led: Led | None = None
    modem: Modem | None = None
    # For the simulator. The times are guesses until someone measures a board.
    boot_ms: Milliseconds = 500  # from deep sleep to the firmware's first line
    import_ms: Milliseconds = _IMPORT_READS * _READ_US // 1000  # to load the firmware
    work_ms: Milliseconds = 50  # to run the firmware's own code in a wake
    tls_ms: Milliseconds = 700  # the processor's share of a handshake with a P-256 certificate
    psk_ms: Milliseconds = 20  # and with a pre-shared key
    flash_kb: Annotated[int, Meta(ge=64)] = 2048  # the file system, over which littlefs spreads its erases
    flash_cycles: Annotated[int, Meta(ge=1)] = 100_000  # erases that a block is rated for

    def __post_init__(self) -> None:
        if self.image.offset != (offset := _BOOTLOADER_OFFSETS.get(self.chip, 0)):
            raise ValueError(f"image.offset must be {offset:#x}, where {self.chip} boots from")


def is_file(board: str) -> bool:
    """Whether a `board` setting is the path of a profile, and not the name of a built-in one."""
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


def chip_name(text: str) -> str:
    """As a profile names it, from esptool's "ESP32-C3" or MicroPython's "A module with SPIRAM with ESP32"."""
    return text.rpartition(" with ")[2].lower().replace("-", "")
