"""Reads the TOML files that people type into structs, and says exactly what is wrong with a bad one."""

import math
import tomllib
from functools import partial
from os.path import expanduser
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from wakepost_gateway.config.units import Duration, Size, format_size, parse_duration, parse_size
from wakepost_gateway.errors import UserError

MAX_FILE_BYTES = 256_000

T = TypeVar("T")


class Table(msgspec.Struct, forbid_unknown_fields=True, kw_only=True):
    """A TOML table. Its `__post_init__` raises ValueError for values that contradict each other.

    If that message starts with one of the table's keys, the error points at that key's line. Defaults
    are taken as they stand, so a default `Path` is not resolved against the file.
    """


def spelled(pattern: str, description: str) -> msgspec.Meta:
    """For `Annotated[str, ...]`: text that must match, and what an error says that it must be."""
    return msgspec.Meta(pattern=rf"\A(?:{pattern})\Z", description=description)


def read_toml(path: Path, kind: type[T]) -> T:
    """Fields of type `Path` come out absolute, taken from the file's own folder."""
    text = read_text(path)
    try:
        document = tomllib.loads(f"{text}\n")  # So that a mistake in the last line has a line number.
    except (ValueError, RecursionError) as error:
        from wakepost_gateway.config.mistakes import explain_syntax

        raise UserError(f"{path}{explain_syntax(text, error)}") from None
    return read_table(document, kind, str(path), path.absolute().parent, text)


def read_table(table: dict[str, Any], kind: type[T], source: str, folder: Path, text: str = "") -> T:
    """For settings that are parsed already. `source` names them in errors, and `text` gives the lines."""
    hook = partial(_decode, folder)
    try:
        if _is_finite(table):
            return msgspec.convert(table, kind, dec_hook=hook)
    except msgspec.ValidationError:
        pass
    except RecursionError:
        raise UserError(f"{source}: its tables nest too deeply.") from None
    from wakepost_gateway.config.mistakes import explain_value

    raise UserError(source + explain_value(text, table, kind, partial(msgspec.convert, dec_hook=hook)))


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it again with the encoding UTF-8.") from None
    if len(text) > MAX_FILE_BYTES:
        raise UserError(f"{path} is larger than {format_size(MAX_FILE_BYTES)}. Is it the right file?")
    return text


def _decode(folder: Path, kind: type, value: object) -> object:
    if kind is Duration:
        return parse_duration(value)
    if kind is Size:
        return parse_size(value)
    if kind is Path:
        if not isinstance(value, str) or not value:
            raise ValueError("must be the name of a file or folder, in quotes")
        if any(character < " " for character in value):
            raise ValueError("holds a backslash escape. Put a Windows path in single quotes, or use /")
        return folder / expanduser(value)
    raise NotImplementedError(kind)


def _is_finite(value: object) -> bool:
    """TOML allows nan and inf. No setting does, and nan slips through every comparison."""
    if isinstance(value, dict | list):
        return all(map(_is_finite, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float) or math.isfinite(value)
