"""`docs/reference/configuration.md` lists every key of the three kinds of file, and no others."""

import re
from pathlib import Path

import pytest
from msgspec import inspect

from wakepost_boards import Profile
from wakepost_gateway.config.reader import read_toml
from wakepost_gateway.config.schema import Config
from wakepost_tools.flash.plan.device_file import DeviceFile

REFERENCE = (Path(__file__).parents[3] / "docs/reference/configuration.md").read_text()
FILES = pytest.mark.parametrize(
    ("title", "kind"), [("wakepost.toml", Config), ("Device files", DeviceFile), ("Board files", Profile)]
)


def section(title):
    return REFERENCE.partition(f"\n## {title}\n")[2].partition("\n## ")[0]


def table_in(shape):
    """The struct that a field holds, alone or in a list or a dict."""
    inner = [
        *getattr(shape, "types", ()),
        getattr(shape, "item_type", None),
        getattr(shape, "value_type", None),
    ]
    found = [table_in(part) for part in inner if part]
    return shape if isinstance(shape, inspect.StructType) else next(filter(None, found), None)


def schema_keys(struct, table=""):
    for field in struct.fields:
        yield table, field.encode_name
        # The limits and the access rules are listed in `docs/reference/broker.md`.
        if field.name not in ("limits", "anonymous", "guests") and (inner := table_in(field.type)):
            yield from schema_keys(inner, field.name)


def documented_keys(text):
    table = ""
    for line in text.splitlines():
        if heading := re.match(r"### `\[+(?:(\w+)\.)?([a-z]\w*)", line):
            parent, table = heading.groups("")
            yield parent, table
        elif line.startswith("- `"):
            keys = re.sub(r"\(.*?\)", "", line).partition(":")[0]  # The defaults are in parentheses.
            yield from ((table, key) for key in re.findall(r"`(\w+)`", keys))


@FILES
def test_the_reference_is_complete(title, kind):
    assert set(documented_keys(section(title))) == set(schema_keys(inspect.type_info(kind)))


@FILES
def test_its_example_is_valid(title, kind, tmp_path):
    (path := tmp_path / "example.toml").write_text(re.search(r"```toml\n(.*?)```", section(title), re.S)[1])
    assert isinstance(read_toml(path, kind), kind)
