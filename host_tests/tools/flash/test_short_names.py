"""Shortening names must not change what the code does. The ESP32's tests also run on the shortened firmware."""

import ast

from wakepost_tools.flash.plan.linking.short_names import internal_attributes, share_names, shorten_names

SOURCES = {
    "base": """
limit = 100
class Base:
    def __init__(self, start, step):
        self._total, self._shared, self._by_string = start, step, 3
    def _capped(self, value, limit=limit):
        return min(value, limit)
    def total(self, extra):
        return self._capped(self._total + (lambda: extra)() + getattr(self, "_by_string"))
""",
    "derived": """
class Derived(Base):
    def run(self):
        self._own = 10
        return self.total(self._own) + self._shared
result = Derived(1, step=2).run()
""",
    "public": "def read(pin): return pin",
}


def test_only_names_that_nothing_else_can_refer_to_are_shortened():
    trees = {module: ast.parse(source) for module, source in SOURCES.items()}
    shorten_names(trees, ("public",))
    shortened, scope = "\n".join(map(ast.unparse, trees.values())), {}
    exec(shortened, scope)
    assert scope["result"] == 16 and scope["read"](pin=4) == 4
    assert not any(name in shortened for name in ("_total", "_capped", "start", "extra", "value"))


def test_only_attributes_that_no_user_string_or_built_in_has_share_the_names_of_globals():
    sources = {
        "public": "class Pins:\n    def read_uv(self): ...",
        "meter": """
import time
class Meter:
    def __init__(self):
        self.last_value, self.by_string, self.count = 2, 3, 4
    def read_uv(self): return self.last_value + getattr(self, "by_string") + self.count
    def time_ns(self): return time.time_ns()
    def read_twice(self): return 2 * self.read_uv()
_g1 = 0
_g2 = Meter().read_twice()
""",
    }
    trees = {module: ast.parse(source) for module, source in sources.items()}
    attributes = internal_attributes(trees, ("public",))
    assert attributes == ["read_twice", "last_value"]
    share_names(trees, attributes)
    exec(shared := ast.unparse(trees["meter"]), scope := {})
    assert scope["_g2"] == 18 and not any(name in shared for name in attributes)
