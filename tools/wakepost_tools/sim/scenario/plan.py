"""A scenario made ready to run: found, read, overridden by flags, checked as a whole, and its faults drawn."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from msgspec import structs

from wakepost_gateway.config.mistakes import Mistake, Place, explain, suggest
from wakepost_gateway.config.reader import read_text, read_toml
from wakepost_gateway.config.units import Duration, format_duration
from wakepost_gateway.errors import UserError
from wakepost_tools.sim.scenario.design import Design
from wakepost_tools.sim.scenario.events import AnyEvent, Configure, DeviceEvent, HeatWave
from wakepost_tools.sim.scenario.faults import draw_faults
from wakepost_tools.sim.scenario.schema import Group, Scenario, plain_scenario

EXAMPLES = Path(__file__).with_name("examples")
MAX_SAMPLES = 100_000_000


class Misplaced(Exception):
    def __init__(self, problem: object, *place: str | int) -> None:
        self.mistake = Mistake(place, str(problem))


class Plan:
    def __init__(self, scenario: Scenario, site: str | None = None, live: bool = False) -> None:
        """A `live` run has no site of its own, and so none of a site's faults."""
        self.scenario = scenario
        if not live and (samples := scenario.samples) > MAX_SAMPLES:
            raise UserError(
                f"This run would take {samples:,} samples, and the limit is {MAX_SAMPLES:,}. "
                "Shorten --duration or use fewer --devices: the estimates are for a month either way."
            )
        try:
            config = scenario.gateway_config()
        except ValueError as error:
            raise Misplaced(f"with the gateway's own file, {error}", "types") from None
        try:
            self.config = structs.replace(config, site=site) if site else config
        except ValueError as error:
            raise UserError(f"The {error}.") from None
        self.types = self.config.type_table()
        self.designs: dict[str, Design] = {}
        for index, group in enumerate(scenario.groups):
            self._add_design(group, ("groups", index))
        self._events: defaultdict[str | None, list[DeviceEvent]] = defaultdict(list)  # By whom they name.
        self.written = [self._check(event, ("events", index)) for index, event in enumerate(scenario.events)]
        self.drawn = [] if live else draw_faults(scenario)
        for event in self.written + self.drawn:
            if isinstance(event, DeviceEvent) and event.at < scenario.duration:
                self._events[event.devices].append(event)

    def events_for(self, design: Design, name: str) -> list[DeviceEvent]:
        return [event for key in (None, design.group.name, name) for event in self._events.get(key, [])]

    def names_in(self, event: DeviceEvent) -> list[str]:
        if event.devices is None:
            return [name for design in self.designs.values() for name in design.group.names()]
        design = self.designs.get(event.devices)
        return design.group.names() if design else [event.devices]

    def find_device(self, name: str) -> str:
        """Its name in full, with any leading zeros. Raises `ValueError`."""
        group, _, number = name.rpartition("-")
        design = self.designs.get(group)
        if design and number.isdecimal() and len(number) < 9 and 1 <= int(number) <= design.group.devices:
            return design.group.name_of(int(number))
        groups = [design.group for design in self.designs.values()]
        known = ", ".join(f"{group.name_of(1)} to {group.name_of(group.devices)}" for group in groups)
        raise ValueError(f"there is no device {name!r}. The groups hold {known}")

    def _add_design(self, group: Group, place: Place) -> None:
        if group.name in self.designs:
            raise Misplaced("another group has this name", *place, "name")
        try:
            self.designs[group.name] = Design(group, self.types)
        except UserError as error:
            raise Misplaced(error, *place, "board") from None
        except ValueError as error:
            key, _, problem = str(error).partition(": ")
            if problem and hasattr(group, key.split(".")[0]):
                raise Misplaced(problem, *place, *key.split(".")) from None
            raise Misplaced(error, *place) from None

    def _check(self, event: AnyEvent, place: Place) -> AnyEvent:
        if getattr(event, "duration", 1) <= 0:
            raise Misplaced("must be more than 0s", *place, "duration")
        if not isinstance(event, DeviceEvent):
            return event
        designs = list(self.designs.values())
        if event.devices in self.designs:
            designs = [self.designs[event.devices]]
        elif event.devices is not None:
            try:
                event.devices = self.find_device(event.devices)
            except ValueError as error:
                raise Misplaced(error, *place, "devices") from None
            designs = [self.designs[event.devices.rpartition("-")[0]]]
        fields = dict.fromkeys(field for design in designs for field in design.fields)
        if isinstance(event, HeatWave) and event.field not in fields:
            raise Misplaced(f"these devices measure no {event.field}. {suggest(event.field, fields)}", *place)
        if isinstance(event, Configure):
            try:
                for design in designs:
                    design.check_config(event.config)
            except ValueError as error:
                raise Misplaced(error, *place, "config") from None
        return event


def load_plan(
    source: str | None = None,
    site: str | None = None,
    devices: int | None = None,
    interval: float | None = None,
    live: bool = False,
    **overrides: Any,
) -> Plan:
    """`source` is a file or the name of an example. Whatever else is not None overrides it."""
    path = None if source is None else find_scenario(source)
    try:
        scenario = plain_scenario() if path is None else _read(path)
        try:
            groups = _resized(scenario.groups, devices) if devices else scenario.groups
            groups = (
                [_retimed(group, Duration(interval)) for group in groups] if interval is not None else groups
            )
            given = {key: value for key, value in overrides.items() if value is not None}
            scenario = structs.replace(scenario, groups=groups, **given)
        except ValueError as error:
            raise UserError(f"--{error}.") from None
        return Plan(scenario, site, live)
    except Misplaced as error:
        raise UserError(f"{path}{explain(read_text(path) if path else '', error.mistake)}") from None


def example_names() -> list[str]:
    return sorted(path.stem for path in EXAMPLES.glob("*.toml"))


def find_scenario(source: str) -> Path:
    if Path(source).is_file():
        return Path(source)
    if source in example_names():
        return EXAMPLES / f"{source}.toml"
    raise UserError(f"There is no file {source}. The examples are: {', '.join(example_names())}.")


def _read(path: Path) -> Scenario:
    scenario = read_toml(path, Scenario)
    scenario.title = scenario.title or path.stem

    def beside(name: str, suffix: str) -> str:
        return str(path.absolute().parent / name) if name.lower().endswith(suffix) else name

    for group in scenario.groups:
        group.board = beside(group.board, ".toml")
        group.commands = [beside(file, "") for file in group.commands]
        group.sensors = [
            structs.replace(each, driver=beside(each.driver, ".py")) for each in group.full_sensors()
        ]
    for index, event in enumerate(scenario.events):
        if event.at >= scenario.duration:
            raise Misplaced(
                f"the run is over by then: it lasts {format_duration(scenario.duration)}",
                "events",
                index,
                "at",
            )
    return scenario


def _resized(groups: list[Group], devices: int) -> list[Group]:
    """In proportion, with at least one device in each."""
    if devices < len(groups):
        raise ValueError(f"devices must be at least {len(groups)}, one for each group")
    resized, shares = [], sum(group.devices for group in groups)
    for index, group in enumerate(groups):
        count = min(max(1, round(devices * group.devices / shares)), devices - len(groups[index + 1 :]))
        resized.append(structs.replace(group, devices=count))
        devices, shares = devices - count, shares - group.devices
    return resized


def _retimed(group: Group, interval: Duration) -> Group:
    return structs.replace(group, interval=interval, sample=group.sample and min(group.sample, interval))
