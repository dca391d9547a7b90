"""`docs/reference/broker.md` lists every limit, reason code and `$SYS` topic that the code has, and no other."""

import re
from math import prod
from pathlib import Path

from msgspec import structs

from host_tests.support.gateway.rig import Rig
from wakepost_gateway.config.schema import Limits
from wakepost_gateway.config.units import format_duration, format_size
from wakepost_gateway.mqtt import reasons

ROOT = Path(__file__).parents[3]
PAGE = (ROOT / "docs/reference/broker.md").read_text()
PARTS = [
    "mqtt/*.py",
    "broker/**/*.py",
    "delivery/*.py",
    "net/tls/server.py",
    "net/stream.py",
    "net/websocket.py",
    "process/logs.py",
    "runtime/memory.py",
]
SOURCES = [path for part in PARTS for path in (ROOT / "gateway/wakepost_gateway").glob(part)]
CODE = "\n".join(path.read_text() for path in SOURCES if path.name != "reasons.py")


def rows(first_heading):
    """Returns the cells, row by row, of the table whose first column has that heading."""
    (table,) = re.findall(rf"^\| {first_heading} \|.*\n.*\n((?:\|.*\n)+)", PAGE, re.MULTILINE)
    return [[cell.strip(" `") for cell in line.split("|")[1:-1]] for line in table.splitlines()]


def test_each_setting_is_listed_with_its_default():
    defaults = {key: default for key, default, *_ in rows("Key")}
    assert list(defaults) == [field.name for field in structs.fields(Limits)]
    settings = "".join(f"{key} = {default}\n" for key, default in defaults.items() if default)
    assert Rig(f"[limits]\n{settings}").config.limits == Limits()
    assert all(getattr(Limits(), key) is None for key, default in defaults.items() if not default)


def test_each_fixed_limit_is_listed_with_its_value():
    constants = dict(re.findall(r"^([A-Z_]+)(?:: Final)? = \(?\s*(\d[\d_ *]*)", CODE, re.MULTILINE))
    listed = {name: value for _, value, _, name in rows("Limit")}
    protocol_constants = {"MAX_PACKET_SIZE", "MAX_VARINT"}
    assert {name for name in constants if re.match("MAX_", name)} - protocol_constants <= set(listed)
    for name, written in listed.items():
        value = prod(map(int, constants[name].split("*")))
        assert written in (f"{value:,}", format_size(value), format_duration(value)), name


def test_each_reason_code_is_listed_with_its_name():
    names = set(re.findall(r"\b[A-Z_]+\b", CODE)) - {"FAILURE"}
    used = {getattr(reasons, name) for name in names if isinstance(getattr(reasons, name, None), int)}
    used.remove(reasons.SERVER_UNAVAILABLE)  # This is sent only as MQTT 3.1.1's return code 3.
    listed = [f"{code} {name}".lower() for code, name, *_ in rows("Code")]
    assert listed == [reasons.describe(code).lower() for code in sorted(used)]


def test_each_sys_topic_is_listed(rig):
    lists = PAGE.partition("## `$SYS`")[2].partition("\n## ")[0].partition("\n- ")[2]
    listed = {f"$SYS/broker/{name}" for name in re.findall("`(.*?)`", lists)}
    assert listed == {each.topic for each in rig.subscriber("$SYS/#").receive()}
