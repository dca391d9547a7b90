"""The steps of `wakepost flash`: connect to the board, install MicroPython if needed, copy the files, restart."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import click
from rich.progress import Progress

from wakepost_boards import Profile
from wakepost_gateway.config.types import TypeTable
from wakepost_gateway.config.units import format_duration, format_size
from wakepost_gateway.errors import UserError
from wakepost_node import settings
from wakepost_node.update.files import UPDATED_SETTINGS
from wakepost_tools.flash.board import image, installer, programs
from wakepost_tools.flash.board.installer import Inventory
from wakepost_tools.flash.board.port import POLL_INTERVAL_S, BoardState, Port
from wakepost_tools.flash.plan import bundle
from wakepost_tools.flash.plan.compiler import MAIN, bytecode_version, compile_firmware
from wakepost_tools.flash.plan.files import Plan, choose_profile, make_plan, parse_settings, stored_user_code
from wakepost_tools.flash.plan.request import Request
from wakepost_tools.prompts import has_terminal
from wakepost_tools.provision.files import read_bytes, write_private
from wakepost_tools.provision.provisioning import device_types

# How long to wait for MicroPython's prompt.
AWAKE_S = 1.0  # From a board that is already awake.
BOOT_S = 4.0  # After a reset.
FIRST_BOOT_S = 30.0  # After MicroPython was written, when it has to create its file system.
RESET_BUTTON_S = 120.0  # After asking the user to tap RESET.


@dataclass
class BoardOptions:
    """The options that say how to reach the board, and what may be done to it."""

    port: Port
    image: Path | None
    erase: bool
    reset: bool
    wait_s: float
    flashed: dict[str, str] = field(default_factory=dict)  # The names given in this run, by MAC address.


def flash(request: Request, options: BoardOptions) -> None:
    """Brings the board up to date with the request, registers the device and restarts it."""
    firmware, port = compile_firmware(), options.port
    inventory, chip, mac = _connect(options)
    if options.erase and options.flashed.get(mac, request.name) != request.name:
        raise UserError(
            f"This board is {options.flashed[mac]}, which has just been flashed, so it was not erased. "
            f"Unplug it, and plug in the board for {request.name}."
        )
    with _restarting_on_error(port, inventory):
        previous = _previous_settings(inventory)
        profile = choose_profile(request, chip, previous)
        code = {**firmware, **_user_code_on(port, inventory, previous)}
        if options.erase or previous:  # Reject a bad request before the board is changed.
            make_plan(request, profile, previous, code)
        runs_firmware = inventory and inventory.can_run(bytecode_version(firmware))
        image_file = _image_file(profile, options) if options.image or not runs_firmware else None
    if image_file:
        inventory = _install_micropython(profile, options, image_file, keep_files=bool(previous))
        if not previous:  # A board with no working MicroPython may still have held a device's files.
            previous = _previous_settings(inventory)
            code |= _user_code_on(port, inventory, previous)
    assert inventory
    if not inventory.can_run(bytecode_version(firmware)):
        version = ".".join(map(str, inventory.version))
        raise UserError(
            f"MicroPython {version} cannot run the firmware. The usual image is {profile.image.url}"
        )

    plan = make_plan(request, profile, previous, code)
    with _step("Copying the firmware") as progress:
        changed = installer.install(port.name, plan, inventory, progress)
    build = bundle.build_id(plan.files[bundle.FILE])
    click.echo(f"Verified build {build}: {len(plan.files)} files, of which {changed} were new or changed.")
    for path, backup in installer.files_to_back_up(plan, inventory):
        click.echo(f"The board's own {path} is kept as {backup}.")
    plan.register()  # Last, so that an interrupted run leaves the name free for another try.
    options.flashed[mac] = plan.values["name"]
    installer.restart(port.name)
    click.echo(plan.describe())


def write_folder(request: Request, folder: Path) -> None:
    """As `flash`, with a folder in place of the board's file system."""
    settings_file = folder / (UPDATED_SETTINGS if (folder / UPDATED_SETTINGS).exists() else settings.FILE)
    if not settings_file.exists() and any(folder.glob("*")):
        raise UserError(f"{folder} holds other files. Choose a new or empty folder.")
    previous = parse_settings(read_bytes(settings_file)) if settings_file.exists() else {}
    stored = [file.relative_to(folder).as_posix() for file in folder.rglob("*") if file.is_file()]
    user_code = stored_user_code(
        previous, stored, lambda paths: {path: read_bytes(folder / path) for path in paths}
    )
    plan = _plan_with_no_board(request, previous, user_code)
    for path in sorted(plan.files, key=lambda path: (path != settings.FILE, path == MAIN)):
        write_private(folder / path, plan.files[path])
    for path in filter(plan.is_stale, stored):
        (folder / path).unlink()
        with suppress(OSError):  # The folder still holds other files.
            os.removedirs((folder / path).parent)
    plan.register()
    click.echo(
        f"{plan.describe()}\nWrote {len(plan.files)} files to {folder}. They hold the device's secrets."
    )


def dry_run(request: Request, image_file: Path | None) -> None:
    """`--dry-run`: checks and compiles everything, and changes nothing."""
    request.replace = True  # With no board, we cannot tell whether it is the one that already has this name.
    # With no name this is an update, so placeholders stand in for the settings on the board.
    placeholders = {
        "site": "SITE",
        "name": "NAME",
        "host": "GATEWAY",
        "wifi": {"ssid": "NETWORK", "password": ""},
    }
    previous = {} if request.name else placeholders | {"types": device_types(TypeTable("SITE", {}))}
    plan, profile = _plan_with_no_board(request, previous, {}), choose_profile(request, None, previous)
    if image_file:
        image.check_image(image_file, profile)
    click.echo(
        f"{plan.describe()}\n{profile.name} would get {len(plan.files)} files "
        f"({format_size(sum(map(len, plan.files.values())))}), and if it needs MicroPython, "
        f"{image_file or profile.image.url} at {profile.image.offset:#x}.\nNothing was changed."
    )


def _plan_with_no_board(request: Request, previous: dict[str, Any], user_code: dict[str, bytes]) -> Plan:
    code = {**compile_firmware(), **user_code}
    return make_plan(request, choose_profile(request, None, previous), previous, code)


def _connect(options: BoardOptions) -> tuple[Inventory | None, str, str]:
    """Connects to the board. Returns its inventory, or None if it has no MicroPython, its chip and its MAC address.

    The address is empty unless the bootloader was asked, as it always is with `--erase`.

    A sleeping board does not answer, so it is reset, unless the user chose to wait for its next wake.
    """
    port = options.port
    state, mac = port.probe(AWAKE_S), ""
    if state is BoardState.SILENT and options.wait_s and not (options.reset or options.erase):
        click.echo("No board answers. Waiting for its next wake.")
        if (state := port.probe(options.wait_s)) is BoardState.SILENT:
            waited = format_duration(options.wait_s)
            raise UserError(
                f"The board on {port.name} did not wake in {waited}. Leave out --wait to reset it."
            )
    if state is not BoardState.PROMPT or options.erase:
        chip, mac = programs.identify_chip(port.name)
        if options.erase or port.probe(BOOT_S) is not BoardState.PROMPT:
            return None, chip, mac
    inventory = installer.read_inventory(port.name)
    return inventory, inventory.chip, mac


@contextmanager
def _restarting_on_error(port: Port, inventory: Inventory | None) -> Iterator[None]:
    """Restarts a configured board if the block fails. Left at the prompt, it would stop reporting."""
    try:
        yield
    except (UserError, click.Abort):
        if inventory and inventory.settings:
            installer.restart(port.name)
        raise


def _previous_settings(inventory: Inventory | None) -> dict[str, Any]:
    return parse_settings(inventory.settings) if inventory and inventory.settings else {}


def _user_code_on(port: Port, inventory: Inventory | None, previous: dict[str, Any]) -> dict[str, bytes]:
    stored = inventory.files if inventory else {}
    return stored_user_code(previous, stored, lambda paths: installer.read_files(port.name, paths))


def _image_file(profile: Profile, options: BoardOptions) -> Path:
    if options.image:
        image.check_image(options.image, profile)
        return options.image
    with _step("Getting MicroPython"):
        return image.fetch_image(profile)


def _install_micropython(profile: Profile, options: BoardOptions, path: Path, keep_files: bool) -> Inventory:
    """Writes the MicroPython image, and returns the board's inventory afterwards.

    The image does not overlap the file system. That is erased only with `--erase`, or on a second try if the new
    MicroPython cannot mount it and it is not known to hold a device's files.
    """
    port = options.port
    for erase in (options.erase, True):
        with _step("Erasing, and writing MicroPython" if erase else "Writing MicroPython") as progress:
            programs.write_image(port.name, profile, path, erase, progress)
        if (state := _await_first_boot(port)) is BoardState.PROMPT:
            return installer.read_inventory(port.name)
        if erase or state is not BoardState.BAD_FILE_SYSTEM:
            break
        if keep_files:
            raise UserError(
                "This MicroPython cannot mount the board's files, which are still there. Give an image that "
                "has the same partitions as the last one with --image, or wipe the board with --erase."
            )
    raise UserError(
        "MicroPython was written, but does not answer. Tap the board's RESET button, and run this again."
    )


def _await_first_boot(port: Port) -> BoardState:
    """If BOOT was held to enter the bootloader, esptool cannot make a C6 leave it over the chip's own USB port."""
    stuck = (BoardState.SILENT, BoardState.NO_PROGRAM)
    if (state := port.probe(FIRST_BOOT_S)) in stuck:
        click.echo("The board is still in its bootloader. Tap its RESET button, without holding BOOT.")
        deadline = time.monotonic() + RESET_BUTTON_S
        while state in stuck and time.monotonic() < deadline:
            time.sleep(POLL_INTERVAL_S)
            state = port.probe(AWAKE_S)
    return state


@contextmanager
def _step(title: str) -> Iterator[Callable[[float], None]]:
    """Shows a progress bar, and yields a function that takes the fraction done."""
    if not has_terminal():
        click.echo(f"{title}...")
    with Progress(disable=not has_terminal()) as bar:
        task = bar.add_task(title, total=None)
        yield lambda fraction: bar.update(task, total=1, completed=fraction)
        bar.update(task, total=1, completed=1)
