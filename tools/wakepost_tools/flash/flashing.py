"""The steps of `wakepost flash`: reach the board, give it MicroPython if need be, copy the files, restart."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
from platformdirs import user_state_path
from rich.progress import Progress

from wakepost_boards import Profile, load_profile, profile_names
from wakepost_gateway.config.types import TypeTable
from wakepost_gateway.config.units import format_duration, format_size
from wakepost_gateway.errors import UserError
from wakepost_node import settings
from wakepost_tools.flash.board import image, installer, programs
from wakepost_tools.flash.board.installer import Survey
from wakepost_tools.flash.board.port import Answer, Port
from wakepost_tools.flash.plan.compiler import bytecode_version, compile_firmware
from wakepost_tools.flash.plan.files import Plan, make_plan, parse_settings
from wakepost_tools.flash.plan.request import Request
from wakepost_tools.prompts import has_terminal
from wakepost_tools.provision.files import read_bytes, write_private
from wakepost_tools.provision.provisioning import device_types

AWAKE_S = 1.0  # A board that is awake answers within this,
BOOT_S = 4.0  # one that was just reset within this,
FIRST_BOOT_S = 30.0  # and one that has to make its file system within this.


@dataclass
class Handling:
    """How to treat the board."""

    port: Port
    image: Path | None
    erase: bool
    reset: bool
    wait_s: float


def flash(request: Request, handling: Handling) -> None:
    firmware, port = compile_firmware(), handling.port
    found, chip = _reach(request, handling)
    with _sent_back_to_work(port, found):
        previous = _previous(found)
        profile = _profile(request, chip, previous)
        if handling.erase or previous:  # Any objection must come before the board is changed.
            make_plan(request, profile, previous, firmware)
    if handling.erase or handling.image or not (found and found.can_run(bytecode_version(firmware))):
        found = _install_micropython(profile, handling)
        previous = _previous(found)
    if not found.can_run(bytecode_version(firmware)):
        version = ".".join(map(str, found.version))
        raise UserError(
            f"MicroPython {version} cannot run the firmware. The usual image is {profile.image.url}"
        )

    plan = make_plan(request, profile, previous, firmware)
    with _step("Copying the firmware") as progress:
        changed = installer.install(port.name, plan, found, progress)
    click.echo(f"Verified {len(plan.files)} files, of which {changed} were new or changed.")
    for path, aside in installer.in_the_way(plan, found):
        click.echo(f"The board's own {path} is kept as {aside}.")
    plan.register()  # Only now, so that a run that ends early leaves the name free for the next.
    write_private(_record(plan.values["name"]), b"")
    installer.restart(port.name)
    click.echo(plan.describe())


def write_folder(request: Request, folder: Path) -> None:
    """As `flash`, with a folder in place of the board's file system."""
    saved = folder / settings.FILE
    if not saved.exists() and any(folder.glob("*")):
        raise UserError(f"{folder} holds other files. Choose a new or empty folder.")
    plan = _plan_with_no_board(request, parse_settings(read_bytes(saved)) if saved.exists() else {})
    for path in sorted(plan.files, key=lambda path: path != settings.FILE):
        write_private(folder / path, plan.files[path])
    for file in list(folder.rglob("*")):
        if file.is_file() and plan.is_stale(file.relative_to(folder).as_posix()):
            file.unlink()
    plan.register()
    click.echo(
        f"{plan.describe()}\nWrote {len(plan.files)} files to {folder}. They hold the device's secrets."
    )


def rehearse(request: Request, image_file: Path | None) -> None:
    """Checks and compiles everything, and changes nothing."""
    request.replace = True  # Only the board can tell whether it is the device that has this name already.
    updated = {"site": "SITE", "name": "NAME", "host": "GATEWAY", "wifi": {"ssid": "NETWORK", "password": ""}}
    previous = {} if request.name else updated | {"types": device_types(TypeTable("SITE", {}))}
    plan, profile = _plan_with_no_board(request, previous), _profile(request, None, previous)
    if image_file:
        image.check_image(image_file, profile)
    click.echo(
        f"{plan.describe()}\n{profile.name} would get {len(plan.files)} files "
        f"({format_size(sum(map(len, plan.files.values())))}), and if it needs MicroPython, "
        f"{image_file or profile.image.url} at {profile.image.offset:#x}.\nNothing was changed."
    )


def _plan_with_no_board(request: Request, previous: dict[str, Any]) -> Plan:
    return make_plan(request, _profile(request, None, previous), previous, compile_firmware())


def _reach(request: Request, handling: Handling) -> tuple[Survey | None, str]:
    """What the board holds, if it has MicroPython, and its chip.

    A sleeper and a new board are equally silent, and a reset costs a sleeper the readings in its RTC
    memory. So a device that is thought to be in service is awaited, and only a new one is reset.
    """
    port = handling.port
    in_service = request.name is None or (_record(request.name).exists() and not request.replace)
    answer = port.knock(AWAKE_S)
    if answer is Answer.SILENCE and in_service and not (handling.reset or handling.erase):
        click.echo(
            "No board answers. Waiting for its next wake, so that it loses nothing.\n"
            "If it is new, or you cannot wait, use --reset. That drops any readings not yet in its flash."
        )
        if (answer := port.knock(handling.wait_s)) is Answer.SILENCE:
            waited = format_duration(handling.wait_s)
            raise UserError(f"The board on {port.name} did not wake in {waited}. Use --wait or --reset.")
    if answer is not Answer.PROMPT or handling.erase:
        chip = programs.identify_chip(port.name)
        if handling.erase or port.knock(BOOT_S) is not Answer.PROMPT:
            return None, chip
    found = installer.survey(port.name)
    return found, found.chip


@contextmanager
def _sent_back_to_work(port: Port, found: Survey | None) -> Iterator[None]:
    """If a request is refused, a sensor that was stopped for it must not be left at the prompt."""
    try:
        yield
    except (UserError, click.Abort):
        if found and found.settings:
            installer.restart(port.name)
        raise


def _previous(found: Survey | None) -> dict[str, Any]:
    return parse_settings(found.settings) if found and found.settings else {}


def _profile(request: Request, chip: str | None, previous: dict[str, Any]) -> Profile:
    """The one asked for, else the built-in one that the board was flashed with, else its chip's."""
    if profile := request.profile:
        if chip not in (None, profile.chip):
            raise UserError(
                f"The board's chip is {chip}, but {profile.name} has {profile.chip}. "
                "Check which board is plugged in, and correct the board option or leave it out."
            )
        return profile
    if previous.get("board"):
        return load_profile(previous["board"])
    if (chip := chip or "esp32") in profile_names():
        return load_profile(chip)
    raise UserError(
        f"There is no profile for the chip {chip}. For an ESP32, give your own with --board FILE.toml."
    )


def _install_micropython(profile: Profile, handling: Handling) -> Survey:
    """The image ends before the file system, which is erased only if MicroPython cannot use it."""
    port = handling.port
    if path := handling.image:
        image.check_image(path, profile)
    else:
        with _step("Getting MicroPython"):
            path = image.fetch_image(profile)
    for erase in (handling.erase, True):
        with _step("Erasing, and writing MicroPython" if erase else "Writing MicroPython") as progress:
            programs.write_image(port.name, profile, path, erase, progress)
        if (answer := port.knock(FIRST_BOOT_S)) is Answer.PROMPT:
            return installer.survey(port.name)
        if erase or answer is not Answer.BAD_FILE_SYSTEM:
            break
    raise UserError(
        "MicroPython was written, but does not answer. Tap the board's RESET button, and run this again."
    )


def _record(name: str) -> Path:
    """An empty file, by which this computer knows that it has flashed a device of this name."""
    return user_state_path("wakepost") / "flashed" / name


@contextmanager
def _step(title: str) -> Iterator[Callable[[float], None]]:
    if not has_terminal():
        click.echo(f"{title}...")
    with Progress(disable=not has_terminal()) as bar:
        task = bar.add_task(title, total=None)
        yield lambda share: bar.update(task, total=1, completed=share)
        bar.update(task, total=1, completed=1)
