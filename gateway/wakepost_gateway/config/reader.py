"""Reads the TOML files that users write into structs. For a bad file, `mistakes.py` explains what is wrong."""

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


def matching(pattern: str, description: str) -> msgspec.Meta:
    """For `Annotated[str, ...]`: the text must match `pattern`, and the error says "must be `description`"."""
    return msgspec.Meta(pattern=rf"\A(?:{pattern})\Z", description=description)


def read_toml(path: Path, kind: type[T]) -> T:
    """Reads a file into a struct of type `kind`. `Path` fields are resolved against the file's folder."""
    text = read_text(path)
    try:
        document = tomllib.loads(f"{text}\n")  # So that a mistake in the last line has a line number.
    except (ValueError, RecursionError) as error:
        from wakepost_gateway.config.mistakes import explain_syntax

        raise UserError(f"{path}{explain_syntax(text, error)}") from None
    return read_table(document, kind, str(path), path.absolute().parent, text)


def read_table(table: dict[str, Any], kind: type[T], source: str, folder: Path, text: str = "") -> T:
    """As `read_toml`, for settings that are already parsed.

    `source` names them in errors, and `text`, if given, is searched for the line number.
    """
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
    """Reads a small UTF-8 file, with or without a byte order mark."""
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
    """Whether it holds no nan or inf. TOML allows both, but no setting does, and nan would pass range checks."""
    if isinstance(value, dict | list):
        return all(map(_is_finite, value.values() if isinstance(value, dict) else value))
    return not isinstance(value, float) or math.isfinite(value)
