"""Each field of the RTC state is changed only by the module that `RtcState` names as its owner."""

import ast
import re
from pathlib import Path

import wakepost_node
from wakepost_node.storage import rtc_state

ROOT = Path(wakepost_node.__file__).parent


def declared_fields():
    """The (module, field) pairs of the class's annotations, which are grouped under comments that name modules."""
    groups = re.findall(
        r"^    # (\w+\.\w+)\n((?:    \w+: .*\n)+)", Path(rtc_state.__file__).read_text(), re.M
    )
    return {(module, field) for module, lines in groups for field in re.findall(r"^    (\w+):", lines, re.M)}


def assigned_fields(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        is_target = isinstance(getattr(node, "ctx", None), ast.Store)
        # Any module may own a key of `extra`.
        if is_target and (match := re.search(r"rtc\.(?!extra\[)(\w+)", ast.unparse(node))):
            yield match[1]


def test_only_its_owner_changes_a_field():
    assigned = {
        (".".join(path.relative_to(ROOT).with_suffix("").parts), field)
        for path in ROOT.rglob("*.py")
        for field in assigned_fields(path)
    }
    assert assigned == {each for each in declared_fields() if each[0] != "storage.rtc_state"}
