"""Links the firmware's modules into a few larger ones, called units.

Each loaded module costs MicroPython some hundreds of bytes of heap, for its path, its globals and its table of names.
"""

import ast
from collections.abc import Iterator

Trees = dict[str, ast.Module]  # By the module's full name.
Function = ast.FunctionDef | ast.AsyncFunctionDef


def link(trees: Trees, units: dict[str, tuple[str, ...]], public: tuple[str, ...]) -> Trees:
    """Replaces modules with their units. Users can still import those whose names start with one of `public`."""
    for tree in trees.values():
        _import_names_not_modules(tree, set(trees))
    unit_of: dict[str, str] = {}  # In the order in which the modules must run.
    for unit, roots in units.items():
        for root in roots:
            _assign(root, unit, trees, unit_of)
    # Each global gets a name that is unique in the whole program. A class keeps its own, since errors show it.
    new_names: dict[tuple[str, str], str] = {}
    for module in unit_of:
        for name, node in definitions(trees[module]):
            new_names[module, name] = name if isinstance(node, ast.ClassDef) else f"_g{len(new_names)}"
    if len(set(new_names.values())) < len(new_names):
        raise ValueError("two linked classes have the same name")

    linked = {unit: ast.Module([], []) for unit in units}
    for module in [*unit_of, *sorted(trees.keys() - unit_of.keys())]:
        tree = trees[module]
        own = {name: new for (owner, name), new in new_names.items() if owner == module}
        _rename(tree, own | _redirect_imports(tree, unit_of.get(module), unit_of, new_names))
        if module not in unit_of:
            linked[module] = tree
            continue
        linked[unit_of[module]].body += tree.body
        if module.startswith(public):
            exported = [ast.alias(new, name) for name, new in own.items() if not name.startswith("_")]
            linked[module] = ast.Module([ast.ImportFrom(unit_of[module], exported, 0)], [])
    _inline_constants(linked, list(units))
    return linked


def _assign(module: str, unit: str, trees: Trees, unit_of: dict[str, str]) -> None:
    if module not in unit_of:
        for node in trees[module].body:
            if isinstance(node, ast.ImportFrom) and node.module in trees:
                _assign(node.module, unit, trees, unit_of)
        unit_of[module] = unit


def functions(tree: ast.Module) -> list[tuple[ast.Module | ast.ClassDef, Function]]:
    """The module's functions and methods, each with the module or class that holds it."""
    owners: list[ast.Module | ast.ClassDef] = [tree]
    owners += [node for node in tree.body if isinstance(node, ast.ClassDef)]
    return [(owner, node) for owner in owners for node in owner.body if isinstance(node, Function)]


def definitions(tree: ast.Module | ast.ClassDef) -> Iterator[tuple[str, ast.stmt]]:
    for node in tree.body:
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                yield name, node
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)):
                yield name, node


def _import_names_not_modules(tree: ast.Module, modules: set[str]) -> None:
    """Turns `from package import module`, and each `module.name` that is used, into imports of those names."""
    attributes = [node for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    for block, node in _imports(tree):
        for alias in [alias for alias in node.names if f"{node.module}.{alias.name}" in modules]:
            local = alias.asname or alias.name
            used = {
                each.attr
                for each in attributes
                if isinstance(each.value, ast.Name) and each.value.id == local
            }
            names = [ast.alias(name, f"{local}__{name}") for name in sorted(used)]
            block.insert(block.index(node), ast.ImportFrom(f"{node.module}.{alias.name}", names, 0))
            node.names.remove(alias)
    _remove_empty_imports(tree)
    bound = {alias.asname for _, node in _imports(tree) for alias in node.names}

    class Flatten(ast.NodeTransformer):
        def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
            if isinstance(node.value, ast.Name) and (name := f"{node.value.id}__{node.attr}") in bound:
                return ast.Name(name, node.ctx)
            return self.generic_visit(node)

    Flatten().visit(tree)


def _redirect_imports(
    tree: ast.Module, own_unit: str | None, unit_of: dict[str, str], new_names: dict[tuple[str, str], str]
) -> dict[str, str]:
    """Points imports of linked modules at their units. Returns the new name for each name that they bind."""
    bound: dict[str, str] = {}
    for _, node in _imports(tree):
        if node.module in unit_of:
            names = {alias.asname or alias.name: new_names[node.module, alias.name] for alias in node.names}
            bound |= names
            node.module = unit_of[node.module]
            node.names = [ast.alias(name) for name in names.values() if node.module != own_unit]
    _remove_empty_imports(tree)
    return bound


def _rename(node: ast.AST, new_names: dict[str, str]) -> None:
    """Renames globals. A local of the same name is renamed with it, and a parameter or method is not."""
    if isinstance(node, ast.Name):
        node.id = new_names.get(node.id, node.id)
    inside = new_names
    if isinstance(node, Function | ast.Lambda):
        parameters = {each.arg for each in ast.walk(node.args) if isinstance(each, ast.arg)}
        inside = {old: new for old, new in new_names.items() if old not in parameters}
    for child in ast.iter_child_nodes(node):
        if isinstance(node, ast.Module) and isinstance(child, Function):
            child.name = new_names.get(child.name, child.name)
        _rename(child, new_names if isinstance(child, ast.arguments) else inside)


def _inline_constants(trees: Trees, units: list[str]) -> None:
    """Puts the value of each of the units' constants in the place of its name."""
    values: dict[str, ast.expr] = {}
    for unit in units:
        for name, node in list(definitions(trees[unit])):
            match node:
                case ast.Assign(value=ast.Call(ast.Name("const"), [value]) | (ast.Constant() as value)):
                    values[name] = value
                    trees[unit].body.remove(node)

    class Inline(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            value: ast.expr = self.visit(values[node.id]) if node.id in values else node
            return value

    for tree in trees.values():
        Inline().visit(tree)
        for _, node in _imports(tree):
            node.names = [alias for alias in node.names if alias.name not in values]
        _remove_empty_imports(tree)


def _imports(tree: ast.Module) -> list[tuple[list[ast.stmt], ast.ImportFrom]]:
    """Each `from` statement, with the block that holds it."""
    blocks = [
        block for node in ast.walk(tree) for _, block in ast.iter_fields(node) if isinstance(block, list)
    ]
    return [(block, node) for block in blocks for node in block if isinstance(node, ast.ImportFrom)]


def _remove_empty_imports(tree: ast.Module) -> None:
    for block, node in _imports(tree):
        if not node.names:
            block[block.index(node)] = ast.Pass()
