"""A whole gateway in one zip file: configuration, certificates, accounts and a snapshot of each database."""

import ssl
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from datetime import datetime
from filecmp import cmp
from os.path import normpath
from pathlib import Path
from shutil import copyfileobj
from tempfile import TemporaryDirectory
from typing import NamedTuple
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

import msgspec

from wakepost_gateway.config.schema import Config, load_config, rsa_file_beside
from wakepost_gateway.errors import UserError
from wakepost_gateway.store.accounts import Accounts
from wakepost_gateway.store.commits.last_commit import LastCommit
from wakepost_gateway.store.disk import schema
from wakepost_gateway.store.disk.salvage import FILE_SUFFIXES
from wakepost_gateway.store.disk.snapshot import write_snapshot
from wakepost_gateway.store.files import atomic_write
from wakepost_gateway.store.folder import DataFolder
from wakepost_tools.provision.certificates import Authority, read_certificate, served_certificates
from wakepost_tools.provision.files import (
    check_owner,
    read_bytes,
    refuse_to_overwrite,
)

FORMAT = 1
MANIFEST, CONFIG, ACCOUNTS = "backup.json", "wakepost.toml", "accounts.json"
FILES = "files/"  # Followed by the path from the configuration's folder.


class Manifest(msgspec.Struct):
    format: int


class Restored(NamedTuple):
    renamed: list[Path]  # The new names of the files that were replaced.
    kept_accounts: bool
    removed_devices: list[str]  # These are in the backup, and have been removed since.


def back_up(config_path: Path, target: Path) -> list[Path]:
    """Writes the backup, which is safe while the gateway runs.

    Returns the files that were left out because they are outside the configuration's folder.
    """
    config, config_dir = load_config(config_path), config_path.absolute().parent
    data = DataFolder(config.data_dir)
    refuse_to_overwrite(target, "Give the backup another name.")
    files = set(_paths_in(config))
    for cert, key in served_certificates(config).items():
        authority = Authority(cert.parent)
        files |= {authority.cert, authority.key, rsa_file_beside(cert), rsa_file_beside(key)}
    files = {Path(normpath(path)) for path in files if path.is_file()}
    inside = {path for path in files if path.is_relative_to(normpath(config_dir))}

    with atomic_write(target) as file, ZipFile(file, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(MANIFEST, msgspec.json.encode(Manifest(FORMAT)))
        archive.writestr(CONFIG, read_bytes(config_path))
        archive.writestr(ACCOUNTS, msgspec.json.format(msgspec.json.encode(data.read_accounts())))
        for path in sorted(inside):
            archive.writestr(FILES + path.relative_to(normpath(config_dir)).as_posix(), read_bytes(path))
        # The history is copied last. A reading that moves there meanwhile is then in both copies, and not in neither.
        for name, database in _databases(data).items():
            if database.exists():
                # Not in /tmp, which on a Pi may be in RAM.
                with TemporaryDirectory(dir=target.parent) as folder:
                    _copy_database(database, snapshot := Path(folder, name))
                    with snapshot.open("rb") as source, archive.open(name, "w", force_zip64=True) as entry:
                        copyfileobj(source, entry)
    return sorted(files - inside)


def restore(source: Path, config_path: Path, with_accounts: bool = False) -> Restored:
    """Unpacks and checks everything before it changes anything.

    Over the same gateway, today's accounts and certificates stay unless `with_accounts` is set. The backup's would let
    removed devices in again, and lock newer ones out.
    """
    config_dir = config_path.absolute().parent
    check_owner(config_path)
    try:
        with ZipFile(source) as archive, ExitStack() as stack:
            if msgspec.json.decode(archive.read(MANIFEST), type=Manifest).format > FORMAT:
                raise UserError(f"{source} is from a later Wakepost. Upgrade to restore it.")
            staged: dict[Path, Path] = {}

            def unpack(name: str, path: Path) -> Path:
                staged[path] = temporary = path.with_name(f".{path.name}.restoring")
                stack.callback(temporary.unlink, missing_ok=True)
                with archive.open(name) as entry, atomic_write(temporary) as file:
                    copyfileobj(entry, file)
                return temporary

            config = load_config(unpack(CONFIG, config_path))
            data = DataFolder(config.data_dir)
            check_owner(data.path)
            stack.enter_context(data.locked())
            unpack(ACCOUNTS, data.accounts)
            for name in archive.namelist():
                if name in _databases(data):
                    unpack(name, _databases(data)[name])
                elif name.startswith(FILES):
                    unpack(name, _safe_path(config_dir, name.removeprefix(FILES)))
            old = msgspec.json.decode(archive.read(ACCOUNTS), type=Accounts)
            current = None if with_accounts else _current_accounts(config, data, staged)
            if current is None:
                return Restored(_move_into_place(staged, data), False, [])
            for path in data.accounts, *_working_certificates(config):
                staged.pop(path, None)
            return Restored(
                _move_into_place(staged, data), True, sorted(old.devices.keys() - current.devices.keys())
            )
    except OSError as error:
        raise UserError(f"Cannot restore {source}: {error.strerror}.") from None
    except (BadZipFile, KeyError, EOFError, zlib.error, msgspec.DecodeError):
        raise UserError(f"{source} is damaged, or is not a Wakepost backup. Nothing was changed.") from None


def _databases(data: DataFolder) -> dict[str, Path]:
    """By their names in a backup."""
    return {database.name: database for database in (data.database, data.history)}


def _current_accounts(config: Config, data: DataFolder, staged: dict[Path, Path]) -> Accounts | None:
    """None if there are none that can be read, or if the folder holds another gateway, with another authority."""
    for cert in served_certificates(config):
        authority = Path(normpath(Authority(cert.parent).cert))
        if (
            authority in staged
            and _is_certificate(authority)
            and not cmp(authority, staged[authority], shallow=False)
        ):
            return None
    try:
        return data.read_accounts() if data.accounts.exists() or data.accounts_file.copy.exists() else None
    except UserError:
        return None


def _is_certificate(path: Path) -> bool:
    try:
        read_certificate(path)
    except UserError:
        return False
    return True


def _working_certificates(config: Config) -> Iterator[Path]:
    """The gateway's certificates and keys that it could serve now. A renewal may have given them new host names."""
    for cert, key in served_certificates(config).items():
        for pair in (cert, key), (rsa_file_beside(cert), rsa_file_beside(key)):
            with suppress(OSError):
                ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain(*pair, password="")
                yield from (Path(normpath(path)) for path in pair)


def _paths_in(value: object) -> Iterator[Path]:
    if isinstance(value, Path):
        yield value
    elif isinstance(value, msgspec.Struct | list):
        for item in value if isinstance(value, list) else msgspec.structs.astuple(value):
            yield from _paths_in(item)


def _copy_database(database: Path, snapshot: Path) -> None:
    try:
        write_snapshot(database, snapshot)
    except (*schema.ERRORS, OSError) as error:
        if not schema.is_damage(error):
            raise UserError(f"Cannot copy {database}: {error}.") from None
        advice = (
            "Keep your earlier ones. Start or restart the gateway, which salvages it, and then try again."
        )
        raise UserError(f"{database} is damaged, so no backup was made: {error}. {advice}") from None


def _safe_path(config_dir: Path, name: str) -> Path:
    """The path for an archive entry, which must not lead out of the configuration's folder."""
    if not (path := Path(normpath(config_dir / name))).parent.is_relative_to(normpath(config_dir)):
        raise BadZipFile(name)
    return path


def _move_into_place(staged: dict[Path, Path], data: DataFolder) -> list[Path]:
    """Moves the unpacked files into place. Renames the files that they replace, and returns the new names."""
    suffix = datetime.now().strftime(".before-%Y%m%d-%H%M%S.%f")
    renamed = []
    for database in _databases(data).values():
        if database == data.database or database in staged:  # A backup with no history leaves today's.
            for part in FILE_SUFFIXES:
                if (old := Path(f"{database}{part}")).exists():
                    renamed.append(old.rename(f"{database}{suffix}{part}"))
            LastCommit(database).path.unlink(missing_ok=True)
    for path, temporary in staged.items():
        if path == data.accounts:
            data.accounts_file.copy.unlink(missing_ok=True)
        if path.exists() and not cmp(path, temporary, shallow=False):
            renamed.append(path.rename(f"{path}{suffix}"))
        temporary.replace(path)
    return renamed
