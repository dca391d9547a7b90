"""`accounts.json`, which ends with a checksum, and the copy that stands in for it if it is damaged."""

import re
import time
from contextlib import suppress
from pathlib import Path

from msgspec import DecodeError, Struct, json

from wakepost_gateway.errors import UserError
from wakepost_gateway.store.accounts import FORMAT, Accounts, UnreadableAccounts
from wakepost_gateway.store.checksum import CorruptRecord, checksum
from wakepost_gateway.store.files import atomic_write

_CHECKSUM = re.compile(rb',\s*"checksum": "(.*)"\s*}\s*\Z')


class _Version(Struct):
    format: object = None


class AccountsFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.copy = path.with_name("accounts.copy")

    def read(self) -> Accounts:
        """Raises `UserError` if both the file and its copy are damaged."""
        try:
            return self._read_either()[0]
        except CorruptRecord as error:
            raise UserError(self._advice(error)) from None

    def load(self) -> tuple[Accounts, str]:
        """For a gateway's start, which no damage may stop. It mends what it can, and returns what was wrong."""
        try:
            accounts, damage = self._read_either()
        except CorruptRecord as error:
            return UnreadableAccounts(), f"Nobody can log in. {self._advice(error)}"
        with suppress(UserError, OSError):  # On a full disk, the next start mends it.
            if self.path.exists() or self.copy.exists():
                self.write(accounts)
        return accounts, damage and f"{self.path.name} was damaged ({damage}), and its copy has replaced it"

    def write(self, accounts: Accounts) -> None:
        """The copy goes first, so that it is never the older: it must not bring back a login that was removed."""
        body = json.format(json.encode(accounts, order="deterministic")).removesuffix(b"\n}")
        content = body + b',\n  "checksum": "%08x"\n}\n' % checksum(b"", body)
        for path in (self.copy, self.path):
            old = _content(path)
            if old == content:
                continue
            if old and path == self.path and not _is_intact(path):
                with atomic_write(Path(f"{path}.damaged-{time.time_ns()}")) as file:
                    file.write(old)
            with atomic_write(path) as file:
                file.write(content)

    def _read_either(self) -> tuple[Accounts, str]:
        if not self.path.exists() and not self.copy.exists():
            return Accounts(), ""
        try:
            return _read(self.path), ""
        except CorruptRecord as error:
            with suppress(CorruptRecord):
                return _read(self.copy), str(error)
            raise

    def _advice(self, error: CorruptRecord) -> str:
        return f"Cannot read {self.path}: {error}. Restore a backup, or correct it and delete its checksum."


def _content(path: Path) -> bytes:
    """A file that is missing, or on a bad sector, reads as empty."""
    try:
        return path.read_bytes()
    except PermissionError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from None
    except OSError:
        return b""


def _is_intact(path: Path) -> bool:
    with suppress(CorruptRecord):
        _read(path)
        return True
    return False


def _read(path: Path) -> Accounts:
    """A file without a checksum is from version 0.1.0, or has been corrected by hand."""
    if not (content := _content(path)):
        raise CorruptRecord("it is empty or missing")
    if found := _CHECKSUM.search(content):
        body = content[: found.start()]
        if found[1] != b"%08x" % checksum(b"", body):
            raise CorruptRecord("its checksum is wrong")
        content = body + b"}"
    try:
        if isinstance(version := json.decode(content, type=_Version).format, int) and version > FORMAT:
            raise UserError(f"{path} is from a later Wakepost. Upgrade to read it.")
        return json.decode(content, type=Accounts)
    except (DecodeError, UnicodeDecodeError) as error:
        raise CorruptRecord(error) from None
