"""Moves functions into overlays: modules that load when one of their functions is called, and can be unloaded.

A small stub stays in the place of each function, so its callers do not change.
"""

import ast
from fnmatch import fnmatchcase

from wakepost_tools.flash.plan.linking.linker import Function, Trees, definitions

_STUB = "def {name}(*args, **kwargs): return __import__({overlay!r}).{moved}(*args, **kwargs)"


def select(trees: Trees, overlays: dict[str, str]) -> dict[ast.stmt, str]:
    """The overlay of each function that a pattern matches. The first pattern wins, and each must match."""
    functions = {}
    for module, tree in trees.items():
        for owner, node in _functions(tree):
            prefix = owner.name if isinstance(owner, ast.ClassDef) else module.rpartition(".")[2]
            functions[node] = f"{prefix}.{node.name}"
    selected: dict[ast.stmt, str] = {}
    for overlay, patterns in overlays.items():
        for pattern in patterns.split():
            matches = [node for node, name in functions.items() if fnmatchcase(name, pattern)]
            if not matches:
                raise ValueError(f"the firmware has no function {pattern}")
            selected = dict.fromkeys(matches, overlay) | selected
    return selected


def move(trees: Trees, selected: dict[ast.stmt, str]) -> Trees:
    """Takes the selected functions out of `trees`, which are linked, and returns the overlays."""
    overlays = {name: ast.Module([], []) for name in sorted(set(selected.values()))}
    homes: dict[str, Trees] = {name: {} for name in overlays}  # The units that each one's functions are from.
    stubs = []  # Those of global functions.
    for unit, tree in trees.items():
        for owner, node in _functions(tree):
            if overlay := selected.get(node):
                name = node.name
                if isinstance(owner, ast.ClassDef):
                    _detach_method(node, owner.name, f"_{len(overlays[overlay].body)}")
                stub = ast.parse(_STUB.format(name=name, overlay=overlay, moved=node.name)).body[0]
                owner.body[owner.body.index(node)] = stub
                overlays[overlay].body.append(node)
                homes[overlay][unit] = tree
                if owner is tree:
                    stubs.append((tree, name, stub))
    for name, tree in overlays.items():
        _import_globals(tree, homes[name])
    # A global function that only its own overlay calls needs no stub.
    used = {name for tree in (trees | overlays).values() for name in _imported(tree)}
    used |= {name for tree in trees.values() for name in _mentioned(tree)}
    for tree, name, stub in stubs:
        if name not in used:
            tree.body.remove(stub)
    return overlays


def _functions(tree: ast.Module) -> list[tuple[ast.Module | ast.ClassDef, Function]]:
    """The module's functions and methods, each with the module or class that holds it."""
    owners: list[ast.Module | ast.ClassDef] = [tree]
    owners += [node for node in tree.body if isinstance(node, ast.ClassDef)]
    return [(owner, node) for owner in owners for node in owner.body if isinstance(node, Function)]


def _detach_method(method: Function, class_name: str, new_name: str) -> None:
    """Makes a method work as a plain function."""
    method.name = new_name
    for node in ast.walk(method):
        match node:
            case ast.Call(ast.Name("super"), []):
                node.args = [ast.Name(class_name, ast.Load()), ast.Name(method.args.args[0].arg, ast.Load())]


def _import_globals(overlay: ast.Module, units: Trees) -> None:
    """Imports the globals that the overlay's functions had in their units."""
    missing = _mentioned(overlay) - _globals(overlay)
    for unit, tree in units.items():
        if names := sorted(missing & _globals(tree)):
            overlay.body.insert(0, ast.ImportFrom(unit, [ast.alias(name) for name in names], 0))
            missing -= set(names)


def _globals(tree: ast.Module) -> set[str]:
    imports = [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]
    imported = {alias.asname or alias.name for node in imports for alias in node.names}
    return imported | {name for name, _ in definitions(tree)}


def _mentioned(tree: ast.Module) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _imported(tree: ast.Module) -> set[str]:
    return {node.name for node in ast.walk(tree) if isinstance(node, ast.alias)}
