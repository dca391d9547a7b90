"""Moves functions into overlays: modules that load when one of their functions is called, and can be unloaded.

Callers do not change. An overlay adds its methods to their classes as it loads, and lists them in `methods` for
`Host.unload_overlays`. A class's `__getattr__` loads the overlay of a method that is missing. A global function,
and a method that `__getattr__` would never be asked for, leaves a small stub in its place.
"""

import ast
from collections import defaultdict
from fnmatch import fnmatchcase

from wakepost_tools.flash.plan.linking.linker import Function, Trees, definitions, functions

_STUB = "def {name}(*args, **kwargs): return __import__({overlay!r}).{moved}(*args, **kwargs)"
_GETATTR = "def __getattr__(self, name):\n{cases}    raise AttributeError(name)"
_CASE = (
    "    if name in {names!r}.split():\n        __import__({overlay!r})\n        return getattr(self, name)\n"
)


def select(trees: Trees, overlays: dict[str, str]) -> dict[ast.stmt, str]:
    """The overlay of each function that a pattern matches. The first pattern wins, and each must match."""
    names = {}
    for module, tree in trees.items():
        for owner, node in functions(tree):
            prefix = owner.name if isinstance(owner, ast.ClassDef) else module.rpartition(".")[2]
            names[node] = f"{prefix}.{node.name}"
    selected: dict[ast.stmt, str] = {}
    for overlay, patterns in overlays.items():
        for pattern in patterns.split():
            matches = [node for node, name in names.items() if fnmatchcase(name, pattern)]
            if not matches:
                raise ValueError(f"the firmware has no function {pattern}")
            selected = dict.fromkeys(matches, overlay) | selected
    return selected


def move(trees: Trees, selected: dict[ast.stmt, str]) -> Trees:
    """Takes the selected functions out of `trees`, which are linked, and returns the overlays."""
    overlays = {name: ast.Module([], []) for name in sorted(set(selected.values()))}
    homes: dict[str, Trees] = defaultdict(dict)  # The units that each overlay's functions are from.
    # The methods with no stub, by overlay and class.
    added: dict[str, dict[str, list[str]]] = defaultdict(dict)
    # The same, by topmost base and overlay.
    missing: dict[ast.ClassDef, dict[str, list[str]]] = defaultdict(dict)
    stubs = []  # Those of global functions.
    roots, ambiguous = _class_hierarchies(trees)
    for unit, tree in trees.items():
        for owner, node in functions(tree):
            if not (overlay := selected.get(node)):
                continue
            name, body, at = node.name, overlays[overlay].body, owner.body.index(node)
            homes[overlay][unit] = tree
            body.append(node)
            if isinstance(owner, ast.ClassDef) and node not in ambiguous:
                _detach_method(node, owner.name, "_0")  # So that only its class keeps it loaded.
                body.append(_statement(f"{owner.name}.{name} = _0"))
                owner.body[at] = ast.Pass()
                added[overlay].setdefault(owner.name, []).append(name)
                missing[roots[owner]].setdefault(overlay, []).append(name)
                continue
            if isinstance(owner, ast.ClassDef):
                _detach_method(node, owner.name, f"_{len(body)}")
            owner.body[at] = _statement(_STUB.format(name=name, overlay=overlay, moved=node.name))
            if owner is tree:
                stubs.append((tree, name, owner.body[at]))
    for root, by_overlay in missing.items():
        cases = [
            _CASE.format(names=" ".join(names), overlay=overlay) for overlay, names in by_overlay.items()
        ]
        root.body.append(_statement(_GETATTR.format(cases="".join(cases))))
    for name, tree in overlays.items():
        if name in added:
            pairs = [f"({owner}, {' '.join(names)!r})," for owner, names in added[name].items()]
            tree.body.append(_statement(f"methods = {''.join(pairs)}"))
        _import_globals(tree, homes[name])
    # A global function that only its own overlay calls needs no stub.
    used = {name for tree in (trees | overlays).values() for name in _imported(tree)}
    used |= {name for tree in trees.values() for name in _mentioned(tree)}
    for tree, name, stub in stubs:
        if name not in used:
            tree.body.remove(stub)
    return overlays


def _statement(source: str) -> ast.stmt:
    return ast.parse(source).body[0]


def _class_hierarchies(trees: Trees) -> tuple[dict[ast.ClassDef, ast.ClassDef], set[Function]]:
    """Each class's topmost base, and the methods that must always be in their class.

    Those are the special ones, and any whose name a related class defines too or that `super()` is asked for.
    """
    classes = {
        node.name: node for tree in trees.values() for node in tree.body if isinstance(node, ast.ClassDef)
    }
    roots = {}
    related: dict[tuple[ast.ClassDef, str], list[Function]] = defaultdict(list)
    for each in classes.values():
        root = each
        while root.bases and (base := classes.get(ast.unparse(root.bases[0]))):
            root = base
        roots[each] = root
        for method in each.body:
            if isinstance(method, Function):
                related[root, method.name].append(method)
    via_super = {
        node.attr
        for each in classes.values()
        for node in ast.walk(each)
        if isinstance(node, ast.Attribute)
        and isinstance(node.value, ast.Call)
        and "super" in _mentioned(node.value)
    }
    return roots, {
        method
        for (_, name), methods in related.items()
        for method in methods
        if len(methods) > 1 or name.startswith("__") or name in via_super
    }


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


def _mentioned(tree: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _imported(tree: ast.Module) -> set[str]:
    return {node.name for node in ast.walk(tree) if isinstance(node, ast.alias)}
