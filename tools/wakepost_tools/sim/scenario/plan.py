"""Loads a scenario, applies the command's flags, validates it as a whole and draws its random faults."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from msgspec import structs

from wakepost_gateway.config.mistakes import Mistake, Place, explain, suggest
from wakepost_gateway.config.reader import read_text, read_toml
from wakepost_gateway.config.types import MessageType
from wakepost_gateway.config.units import Duration, format_duration
from wakepost_gateway.errors import UserError
from wakepost_tools.sim.scenario.events import AnyEvent, Configure, DeviceEvent, HeatWave, Update
from wakepost_tools.sim.scenario.faults import draw_faults
from wakepost_tools.sim.scenario.group_setup import GroupSetup
from wakepost_tools.sim.scenario.schema import Group, Scenario, default_scenario

EXAMPLES = Path(__file__).with_name("examples")
MAX_SAMPLES = 100_000_000


class ScenarioError(Exception):
    """A mistake in a scenario, with the path of keys that leads to it."""

    def __init__(self, problem: object, *place: str | int) -> None:
        self.mistake = Mistake(place, str(problem))


class Plan:
    """A validated scenario with all that a run needs: the gateway's config, each group's setup, and the events."""

    def __init__(self, scenario: Scenario, site: str | None = None, live: bool = False) -> None:
        """A `live` run has no simulated gateway or cloud, so no site faults are drawn for it."""
        self.scenario = scenario
        if not live and (samples := scenario.samples) > MAX_SAMPLES:
            raise UserError(
                f"This run would take {samples:,} samples, and the limit is {MAX_SAMPLES:,}. "
                "Shorten --duration or use fewer --devices: the estimates are for a month either way."
            )
        try:
            config = scenario.gateway_config()
        except ValueError as error:
            raise ScenarioError(f"with the gateway's own file, {error}", "types") from None
        try:
            self.config = structs.replace(config, site=site) if site else config
        except ValueError as error:
            raise UserError(f"The {error}.") from None
        self.types = self.config.type_table()
        self.setups: dict[str, GroupSetup] = {}
        for index, group in enumerate(scenario.groups):
            self._add_group(group, ("groups", index))
        self._events: defaultdict[str | None, list[DeviceEvent]] = defaultdict(list)  # By `devices`.
        self.scripted_events = [
            self._check(event, ("events", index)) for index, event in enumerate(scenario.events)
        ]
        self.random_events = [] if live else draw_faults(scenario)
        # Whether the boards have a bundle, which costs each of them time and memory.
        self.updatable = any(isinstance(each, Update) for each in self.scripted_events + self.random_events)
        for event in self.scripted_events + self.random_events:
            if isinstance(event, DeviceEvent) and event.at < scenario.duration:
                self._events[event.devices].append(event)

    def events_for(self, setup: GroupSetup, name: str) -> list[DeviceEvent]:
        return [event for key in (None, setup.group.name, name) for event in self._events.get(key, [])]

    def names_in(self, event: DeviceEvent) -> list[str]:
        """The devices that an event applies to."""
        if event.devices is None:
            return [name for setup in self.setups.values() for name in setup.group.names()]
        setup = self.setups.get(event.devices)
        return setup.group.names() if setup else [event.devices]

    def find_device(self, name: str) -> str:
        """Returns the device's full name, with any leading zeros. Raises `ValueError` if there is no such device."""
        group, _, number = name.rpartition("-")
        setup = self.setups.get(group)
        if setup and number.isdecimal() and len(number) < 9 and 1 <= int(number) <= setup.group.devices:
            return setup.group.name_of(int(number))
        groups = [setup.group for setup in self.setups.values()]
        known = ", ".join(f"{group.name_of(1)} to {group.name_of(group.devices)}" for group in groups)
        raise ValueError(f"there is no device {name!r}. The groups hold {known}")

    def _add_group(self, group: Group, place: Place) -> None:
        if group.name in self.setups:
            raise ScenarioError("another group has this name", *place, "name")
        try:
            self.setups[group.name] = GroupSetup(group, self.types)
        except UserError as error:
            raise ScenarioError(error, *place, "board") from None
        except ValueError as error:
            key, _, problem = str(error).partition(": ")
            if problem and hasattr(group, key.split(".")[0]):
                raise ScenarioError(problem, *place, *key.split(".")) from None
            raise ScenarioError(error, *place) from None

    def _check(self, event: AnyEvent, place: Place) -> AnyEvent:
        if getattr(event, "duration", 1) <= 0:
            raise ScenarioError("must be more than 0s", *place, "duration")
        if not isinstance(event, DeviceEvent):
            return event
        setups = list(self.setups.values())
        if event.devices in self.setups:
            setups = [self.setups[event.devices]]
        elif event.devices is not None:
            try:
                event.devices = self.find_device(event.devices)
            except ValueError as error:
                raise ScenarioError(error, *place, "devices") from None
            setups = [self.setups[event.devices.rpartition("-")[0]]]
        fields = dict.fromkeys(field for setup in setups for field in setup.fields)
        if isinstance(event, HeatWave) and event.field not in fields:
            raise ScenarioError(
                f"these devices measure no {event.field}. {suggest(event.field, fields)}", *place
            )
        if isinstance(event, Configure):
            try:
                for setup in setups:
                    setup.check_config(event.config)
            except ValueError as error:
                raise ScenarioError(error, *place, "config") from None
        return event


def is_reliable(message_type: MessageType) -> bool:
    return message_type.qos > 0 and message_type.uplink_qos != 0 and message_type.spool


def load_plan(
    source: str | None = None,
    site: str | None = None,
    devices: int | None = None,
    interval: float | None = None,
    live: bool = False,
    has_logins: bool = False,
    **overrides: Any,
) -> Plan:
    """`source` is a file or the name of an example. Every other argument that is not None overrides the scenario."""
    path = None if source is None else find_scenario(source)
    try:
        scenario = default_scenario() if path is None else _read(path)
        try:
            if devices and has_logins:  # A group that no login runs stays, since events may name it.
                devices = max(devices, len(scenario.groups))
            groups = _scale_groups(scenario.groups, devices) if devices else scenario.groups
            groups = (
                [_with_interval(group, Duration(interval)) for group in groups]
                if interval is not None
                else groups
            )
            given = {key: value for key, value in overrides.items() if value is not None}
            scenario = structs.replace(scenario, groups=groups, **given)
        except ValueError as error:
            raise UserError(f"--{error}.") from None
        return Plan(scenario, site, live)
    except ScenarioError as error:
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

    def resolve(name: str, suffix: str) -> str:
        return str(path.absolute().parent / name) if name.lower().endswith(suffix) else name

    for group in scenario.groups:
        group.board = resolve(group.board, ".toml")
        group.commands = [resolve(file, "") for file in group.commands]
        group.sensors = [
            structs.replace(each, driver=resolve(each.driver, ".py")) for each in group.full_sensors()
        ]
    for index, event in enumerate(scenario.events):
        if event.at >= scenario.duration:
            raise ScenarioError(
                f"the run is over by then: it lasts {format_duration(scenario.duration)}",
                "events",
                index,
                "at",
            )
    return scenario


def _scale_groups(groups: list[Group], devices: int) -> list[Group]:
    """Scales the groups in proportion to `devices` in all, with at least one device in each."""
    if devices < len(groups):
        raise ValueError(f"devices must be at least {len(groups)}, one for each group")
    resized, shares = [], sum(group.devices for group in groups)
    for index, group in enumerate(groups):
        count = min(max(1, round(devices * group.devices / shares)), devices - len(groups[index + 1 :]))
        resized.append(structs.replace(group, devices=count))
        devices, shares = devices - count, shares - group.devices
    return resized


def _with_interval(group: Group, interval: Duration) -> Group:
    return structs.replace(group, interval=interval, sample=group.sample and min(group.sample, interval))
