"""Fetches an export from the running gateway, or from the files of a stopped one, and writes it out."""

import os
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import BinaryIO
from zoneinfo import available_timezones

import msgspec

from wakepost_gateway.config.schema import Config
from wakepost_gateway.errors import UserError
from wakepost_gateway.store.files import atomic_write
from wakepost_tools.api import Api, NotRunning
from wakepost_tools.provision.files import check_owner

FORMATS_BY_SUFFIX = {".csv": "csv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".xlsx": "xlsx"}


def write_export(config: Config, arguments: dict[str, object], file_format: str | None, output: Path) -> None:
    if file_format is None and output.suffix.lower() in (".xls", ".ods"):
        raise UserError(f"A workbook is written as .xlsx. Name the file {output.with_suffix('.xlsx')}.")
    arguments["format"] = file_format or FORMATS_BY_SUFFIX.get(output.suffix.lower(), "csv")
    if arguments["format"] == "xlsx" and output == Path("-") and sys.stdout.isatty():
        raise UserError("A workbook cannot be shown in a terminal. Name a file for it with -o.")
    if arguments["timezone"] is None and "TZ" in os.environ and os.environ["TZ"] in available_timezones():
        arguments["timezone"] = os.environ["TZ"]  # The gateway's process may have another.
    with _open(output) as file:
        try:
            for chunk in Api(config).download("export", **arguments):
                file.write(chunk)
        except NotRunning:
            _export_while_stopped(config, arguments, file.write)


def _open(output: Path) -> AbstractContextManager[BinaryIO]:
    """A regular file is replaced only once the export is whole."""
    if output == Path("-"):
        return nullcontext(sys.stdout.buffer)
    return output.open("wb") if output.exists() and not output.is_file() else atomic_write(output.resolve())


def _export_while_stopped(
    config: Config, arguments: dict[str, object], write: Callable[[bytes], object]
) -> None:
    import asyncio

    from wakepost_gateway.history.export.export import ExportOptions, export
    from wakepost_gateway.process.app import open_gateway

    async def run() -> None:
        async with open_gateway(config) as gateway:
            options = msgspec.convert(arguments, ExportOptions)
            async for chunk in export(gateway.driver, gateway.history, options, lambda _: True):
                write(chunk)

    check_owner(config.data_dir)
    asyncio.run(run())
