"""Linking and overlays must not change what the code does. The ESP32's tests also run on the linked firmware."""

import ast
import builtins
import symtable

import pytest

from host_tests.support.board.micropython import micropython
from wakepost_tools.flash.plan import compiler
from wakepost_tools.flash.plan.linking import overlays
from wakepost_tools.flash.plan.linking.linker import link

SOURCES = {
    "app.scale": """
_STEP = const(2)
FACTOR = const(_STEP * 5)
def size(value): return value * FACTOR
class Base:
    def __init__(self): self.start = 1
""",
    "app.meter": """
import math
from app import scale
from app.scale import FACTOR, Base
_STEP = const(3)
def size(): return _STEP
def helper(size): return size + math.floor(0.5)
class Meter(Base):
    def __init__(self, extra=size()):
        super().__init__()
        self.extra = extra
    def size(self): return scale.size(helper(size=self.start)) + self.extra + size() + FACTOR
""",
    "run": """
import sys
from app.meter import Meter
for _ in range(2):
    print(Meter().size(), Meter(extra=0).size(), sorted(sys.modules))
    for owner, names in sys.modules.pop("cold").methods:
        delattr(owner, names)
from app import scale
print(__import__("app.scale", None, None, ["size"]).size(4), scale.size(1))
""",
}


def test_linked_code_does_the_same_and_an_unloaded_overlay_loads_again(tmp_path):
    trees = {module: ast.parse(source) for module, source in SOURCES.items()}
    selected = overlays.select(trees, {"cold": "Meter.* meter.helper"})
    trees = link(trees, {"unit": ("app.meter",)}, ("app.scale",))
    trees |= overlays.move(trees, selected)
    (tmp_path / "app").mkdir()
    for module, tree in trees.items():
        (tmp_path / f"{module.replace('.', '/')}.py").write_text(ast.unparse(tree))
    assert micropython(tmp_path / "run.py").splitlines() == ["26 23 ['cold', 'unit']"] * 2 + ["40 10"]
    assert "floor" not in ast.unparse(trees["unit"])


def test_a_pattern_that_matches_no_function_is_an_error():
    with pytest.raises(ValueError, match="has no function"):
        overlays.select({"meter": ast.parse(SOURCES["app.meter"])}, {"cold": "Meter.gone"})


def test_every_global_and_import_of_the_linked_firmware_resolves():
    """This reaches the code that no test runs on MicroPython."""

    def scopes(table):
        return [table, *(scope for child in table.get_children() for scope in scopes(child))]

    sources = {path[:-3].replace("/", "."): source for path, source in compiler.firmware_sources().items()}
    sources["wakepost_node"] = sources.pop("wakepost_node.__init__")
    header = "from __future__ import annotations\n"  # MicroPython ignores them too.
    tables = {
        module: symtable.symtable(header + source, module, "exec") for module, source in sources.items()
    }
    defined = {
        module: {each.get_name() for each in table.get_symbols() if each.is_local()}
        for module, table in tables.items()
    }
    for module, source in sources.items():
        used = {
            each.get_name()
            for scope in scopes(tables[module])
            for each in scope.get_symbols()
            if each.is_global()
        }
        assert used <= defined[module] | {*dir(builtins), "const", "__class__"}, module
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.ImportFrom) and node.module.startswith(("wakepost_node", "wp")):
                for name in (alias.name for alias in node.names):
                    assert f"{node.module}.{name}" in sources or name in defined[node.module], module
