"""The lines of Mosquitto's files, and the notes about those that could not be carried over."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from wakepost_gateway.config.units import format_size
from wakepost_gateway.errors import UserError

MAX_FILE_BYTES = 32_000_000


@dataclass(frozen=True)
class Line:
    file: Path
    number: int
    text: str

    @property
    def place(self) -> str:
        return f"{self.file}, line {self.number}"

    @property
    def key(self) -> str:
        return self.text.split()[0]

    @property
    def value(self) -> str:
        """All that follows the key, with any spaces inside it."""
        if self.text == self.key:
            raise self.error(f"{self.key} needs a value")
        return self.text.split(maxsplit=1)[1]

    @property
    def word(self) -> str:
        """The first word of the value. Mosquitto ignores what follows it, which is usually a comment."""
        return self.value.split()[0]

    def flag(self) -> bool:
        if self.word not in ("true", "false", "1", "0"):
            raise self.error(f"{self.key} must be true or false")
        return self.word in ("true", "1")

    def integer(self, text: str | None = None) -> int:
        try:
            return int(self.word if text is None else text)
        except ValueError:
            raise self.error(f"{self.key} needs a whole number") from None

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.place}: {problem.rstrip('.')}{'' if problem.endswith('?') else '.'}")


class Notes:
    """What the user must know or do after the import. A note never quotes a value, which may be a password."""

    def __init__(self) -> None:
        self.texts: dict[str, None] = {}  # An ordered set.

    def add(self, line: Line | None, text: str) -> None:
        self.texts[text if line is None else f"{line.place}: {text}"] = None


def read_lines(path: Path) -> Iterator[Line]:
    """Yields the lines that are neither blank nor comments. A comment may be in any encoding."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    if len(text) > MAX_FILE_BYTES:
        raise UserError(f"{path} is larger than {format_size(MAX_FILE_BYTES)}. Is it the right file?")
    for number, raw in enumerate(text.split("\n"), 1):
        line = Line(path, number, raw.strip(" \t"))
        if line.text.strip() and not line.text.startswith("#"):
            if "\ufffd" in line.text or "\0" in line.text:
                raise line.error("this is not UTF-8 text. Save the file again with the encoding UTF-8")
            yield line
