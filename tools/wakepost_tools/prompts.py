"""Asks questions at the terminal, and reads secrets without exposing them in the process list."""

import os
import re
import sys
from pathlib import Path

import click

from wakepost_gateway.errors import UserError


def has_terminal() -> bool:
    return sys.stdin is not None and sys.stdin.isatty() and sys.stdout.isatty()


def ask(question: str, default: str = "", secret: bool = False) -> str:
    """Returns the answer, or the default if there is no terminal."""
    if not has_terminal():
        return default
    answer: str = click.prompt(question, default, hide_input=secret, show_default=bool(default))
    return answer if secret else answer.strip()


def read_secret(file: Path | None, variable: str) -> str | None:
    """Reads a secret from `file`, where `-` is standard input, or with no file from an environment variable."""
    from wakepost_gateway.config.reader import read_text

    if file is None:
        return os.environ.get(variable)
    source, text = ("Standard input", _read_stdin()) if str(file) == "-" else (str(file), read_text(file))
    secret = text.rstrip("\r\n")
    if re.search(r"^[^:\n]+:\s*\$(6|7|argon2id)\$", secret, re.MULTILINE):
        raise UserError(
            f"{source} is a Mosquitto password file, which holds hashes and no password. "
            "`wakepost import mosquitto.conf` carries its logins over."
        )
    if not secret or "\n" in secret:
        raise UserError(f"{source} must hold the password alone, on one line.")
    return secret


def _read_stdin() -> str:
    """As for a file, a byte order mark is dropped."""
    try:
        return sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeDecodeError:
        raise UserError("Standard input is not UTF-8 text.") from None
