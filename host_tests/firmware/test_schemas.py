"""`docs/schemas` describes what the firmware really sends and accepts."""

import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft7Validator
from msgspec import to_builtins
from referencing import Registry, Resource

from host_tests.support.board.node import Node
from wakepost_gateway.bridge.packs.receipt import Receipt
from wakepost_gateway.config.types import BUILT_IN
from wakepost_node.config import FIELD_KEYS, KEYS, check_config

DOCS = Path(__file__).parents[2] / "docs"
SCHEMAS = {path.stem: json.loads(path.read_text()) for path in DOCS.glob("schemas/*.json")}
ASYNCAPI = SCHEMAS.pop("asyncapi")
REGISTRY = Registry().with_resources(
    (f"{name}.json", Resource.from_contents(each)) for name, each in SCHEMAS.items()
)
RULE = {"above": 30, "below": 2, "hysteresis": 0.5, "for": 0, "change": 50, "offset": 0.1, "scale": 1}
CONFIG = {"interval_s": 60, "sample_s": 60, "diagnostics": True, "thresholds": {"temperature": RULE}}


def validator(kind):
    """Consumers must allow keys that a later version adds. Here, a key that the schema lacks is an error."""
    strict = {} if kind == "command" else {"additionalProperties": False}
    return Draft7Validator(strict | SCHEMAS[kind], registry=REGISTRY)


@pytest.fixture(scope="module")
def node():
    """A device that has sent every type of message, and has met alarms, errors and bad commands."""
    node = Node(sensors=[{"driver": "thermometer"}, {"driver": "pulse", "pin": 4}], outputs={"valve": 5})
    node.wake()
    node.send_to_device("config", CONFIG)
    commands = [{"command": name} for name in ("status", "read", "unknown", "set", "reboot")]
    commands += [{"command": "set", "output": "valve", "value": True}, b"status", b"{", b"[]", {"command": 7}]
    for number, command in enumerate(commands):
        node.send_to_device("command", command, correlation=b"%d" % number)
        node.temperature = [35.0, 21.0, -5.0][number % 3]
        node.wake()
    node.send_to_device("config", {"interval_s": 60})
    node.wake(2)
    node.send_to_device("config", {"unknown": 1})
    node.temperature = None
    node.wake(3)
    node.rig.wait(3600)
    return node


@pytest.mark.parametrize("kind", [each.name for each in BUILT_IN if each.way == "up"])
def test_all_that_the_firmware_sends_is_described(node, kind):
    payloads = node.published(kind)
    assert payloads
    for payload in payloads:
        validator(kind).validate(payload)


@pytest.mark.parametrize(
    "config",
    [
        CONFIG,
        {},
        {"interval_s": 0},
        {"sample_s": 604_801},
        {"diagnostics": 1},
        {"other": 1},
        {"thresholds": {"a": {}}},
        {"thresholds": {"a": {"scale": 0}}},
        {"thresholds": {"a": {"change": 0}}},
        {"thresholds": {"a": {"above": "1"}}},
    ],
)
def test_the_schema_and_the_firmware_agree_on_a_config(config):
    assert set(SCHEMAS["config"]["properties"]) == set(KEYS) and set(RULE) == set(FIELD_KEYS)
    if validator("config").is_valid(config):
        check_config(config)
    else:
        with pytest.raises(ValueError):
            check_config(config)


def test_the_examples_in_the_manual_and_a_receipt_are_valid():
    manual = (DOCS / "reference/messages.md").read_text()
    examples = re.findall(r"^## (\w+)\n\n```json\n(.*?)```", manual, re.MULTILINE | re.DOTALL)
    assert len(examples) >= 6
    for kind, text in examples:
        validator(kind).validate(json.loads(text))
    validator("receipt").validate(json.loads(json.dumps(to_builtins(Receipt([("0" * 16, 1)], True, None)))))


def test_the_asyncapi_document_has_each_type_with_its_direction_qos_and_schema():
    for schema in SCHEMAS.values():
        Draft7Validator.check_schema(schema)
    for row in BUILT_IN:
        channel, operation = ASYNCAPI["channels"][row.name], ASYNCAPI["operations"][row.name]
        assert channel["address"] == "{site}/{device}/" + row.name
        assert channel["messages"][row.name]["payload"] == {"$ref": f"./{row.name}.json"}
        assert operation["action"] == {"up": "receive", "down": "send"}[row.way]
        assert operation["bindings"]["mqtt"] == {"qos": row.qos, "retain": row.retain}
