"""Runs on the board, under MicroPython: `installer.py` sends this file, and then calls its functions."""

import binascii
import hashlib
import json
import os
import sys

MARK = "inventory:"  # Starts the line of output that holds the inventory.
FILE_MARK = "file:"  # Starts each line that holds a piece of a file.
_S_IFDIR = 0x4000


def print_inventory(paths: list[str], settings_files: list[str]) -> None:
    """Prints what the board is, the last of `settings_files` that it has, and the SHA-256 of each file in `paths`."""
    files: dict[str, str] = {}
    for path in paths:
        _hash_all(path, files)
    settings = b""
    for path in settings_files:
        if path in files:
            with open("/" + path, "rb") as file:
                settings = file.read()
    report = {
        "machine": os.uname().machine,
        "version": list(sys.implementation.version)[:3],
        "bytecode": getattr(sys.implementation, "_mpy", 0) & 0xFF,
        "settings": binascii.b2a_base64(settings).decode().strip(),
        "files": files,
    }
    print(MARK + json.dumps(report))


def print_file(number: int, path: str) -> None:
    with open("/" + path, "rb") as file:
        while block := file.read(768):
            print(FILE_MARK, number, binascii.b2a_base64(block).decode().strip())


def write_chunk(path: str, offset: int, base64: bytes) -> None:
    _make_folders(path)
    with open("/" + path, "ab" if offset else "wb") as file:
        file.write(binascii.a2b_base64(base64))


def move_and_remove(moves: list[tuple[str, str]], removals: list[str]) -> None:
    """On littlefs each rename is atomic, even in a power cut."""
    for source, target in moves:
        _make_folders(target)
        os.rename("/" + source, "/" + target)
        _drop_empty_folders(source)
    for path in removals:
        os.remove("/" + path)
        _drop_empty_folders(path)


def _make_folders(path: str) -> None:
    folder = ""
    for part in path.split("/")[:-1]:
        folder += "/" + part
        if not _mode(folder):
            os.mkdir(folder)


def _drop_empty_folders(path: str) -> None:
    """Removes the empty folders above `path`. MicroPython would import one in place of a module of its name."""
    while "/" in path:
        path = path.rsplit("/", 1)[0]
        if os.listdir("/" + path):
            return
        os.rmdir("/" + path)


def _mode(path: str) -> int:
    """The file's `st_mode`, or 0 if it does not exist."""
    try:
        return os.stat(path)[0]
    except OSError:
        return 0


def _hash_all(path: str, files: dict[str, str]) -> None:
    mode = _mode("/" + path)
    if mode & _S_IFDIR:
        for name in os.listdir("/" + path):
            _hash_all(path + "/" + name, files)
    elif mode:
        digest = hashlib.sha256()
        with open("/" + path, "rb") as file:
            while block := file.read(512):
                digest.update(block)
        files[path] = binascii.hexlify(digest.digest()).decode()
