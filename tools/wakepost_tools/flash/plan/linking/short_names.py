"""Shortens the firmware's internal names before it is compiled, so that its modules share them.

MicroPython keeps each distinct name of a function, attribute or parameter in its heap for good, in tables that grow
by doubling. A name is changed only if no user's file, built-in module or string can refer to it.
"""

import ast
import builtins
import re
from collections import Counter
from collections.abc import Iterator
from types import UnionType

from wakepost_tools.flash.plan.linking.linker import Function, Trees, definitions, functions

# The field that holds the name, for each kind of node that has one.
_NAME_FIELDS: dict[type, str] = {
    ast.Name: "id",
    ast.arg: "arg",
    ast.Attribute: "attr",
    ast.FunctionDef: "name",
    ast.AsyncFunctionDef: "name",
    ast.ClassDef: "name",
}
_INTERNAL = re.compile(r"_[a-z]\w*|[a-z]+_\w+")


def shorten_names(trees: Trees, public: tuple[str, ...]) -> None:
    """Users call the modules whose names start with one of `public`, and may pass any parameter there by name."""
    modules_using = Counter(name for tree in trees.values() for name in set(_names(tree)))
    fixed = set(dir(builtins))
    for module, tree in trees.items():
        fixed.update(_names_that_cannot_change(tree))
        if module.startswith(public):
            fixed.update(node.arg for node in ast.walk(tree) if isinstance(node, ast.arg))
    for tree in trees.values():
        _shorten_parameters(tree, fixed)
        private = [name for name in _private_names(tree) if modules_using[name] == 1 and name not in fixed]
        _rename(tree, {name: f"_{number}" for number, name in enumerate(dict.fromkeys(private))})


def internal_attributes(trees: Trees, public: tuple[str, ...]) -> list[str]:
    """The methods and attributes that only the firmware's own classes have, and only the firmware uses.

    A name with no underscore is left alone, since a built-in type may have it too, as with `add` and `count`.
    """
    defined: list[str] = []
    fixed: set[str] = set()
    for module, tree in trees.items():
        fixed.update(name for name, _ in definitions(tree))  # It may be used as `module.name`.
        if module.startswith(public):
            fixed.update(name for name in _names(tree) if not name.startswith("_"))
        imported = {alias.name for node in tree.body if isinstance(node, ast.Import) for alias in node.names}
        docstrings = [node.value for node in ast.walk(tree) if isinstance(node, ast.Expr)]
        for node in ast.walk(tree):
            match node:
                case ast.Constant(str(text)) if node not in docstrings:
                    fixed.update(text.split())
                case ast.Attribute(ast.Name(owner), name) if owner in imported:
                    fixed.add(name)
                case ast.Attribute(ast.Name("self"), name, ast.Store()):
                    defined.append(name)
                case ast.ClassDef(body=body):
                    methods = [
                        each for each in body if isinstance(each, Function) and not each.decorator_list
                    ]
                    defined += [each.name for each in methods]
                    fixed.update(name for name, each in definitions(node) if each not in methods)
    return [name for name in dict.fromkeys(defined) if _INTERNAL.fullmatch(name) and name not in fixed]


def share_names(trees: Trees, attributes: list[str]) -> None:
    """Gives each of the `attributes` the name of one of the linked globals, while those last."""
    classes = [node for tree in trees.values() for node in tree.body if isinstance(node, ast.ClassDef)]
    methods = [node for each in classes for node in each.body if isinstance(node, Function)]
    # A method would hide a global of its name from the defaults of the methods after it.
    in_defaults = {name for each in methods for default in each.args.defaults for name in _names(default)}
    spare = [
        name
        for tree in trees.values()
        for name, _ in definitions(tree)
        if name.startswith("_g") and name[2:].isdigit() and name not in in_defaults
    ]
    remaining = {name for tree in trees.values() for name in _names(tree)}
    new_names = dict(zip([name for name in attributes if name in remaining], spare, strict=False))
    for method in methods:
        method.name = new_names.get(method.name, method.name)
    for tree in trees.values():
        _rename(tree, new_names, ast.Attribute)


def _shorten_parameters(tree: ast.Module, fixed: set[str]) -> None:
    for _, function in functions(tree):
        # A default is evaluated outside the function, where the same name means something else.
        in_defaults = {name for default in function.args.defaults for name in _names(default)}
        nested = {node.name for node in ast.walk(function) if isinstance(node, Function)}
        names = [each.arg for each in function.args.args if each.arg not in fixed | in_defaults | nested]
        _rename(function, {name: f"_p{number}" for number, name in enumerate(names)}, ast.Name | ast.arg)


def _private_names(tree: ast.Module) -> Iterator[str]:
    """The names with one leading underscore that the module defines.

    A module with a subclass has none, since its short names would collide with those of the base class.
    """
    if any(isinstance(node, ast.ClassDef) and node.bases for node in ast.walk(tree)):
        return
    for node in ast.walk(tree):
        is_stored_attribute = isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
        if isinstance(node, Function) or is_stored_attribute:
            name = getattr(node, _NAME_FIELDS[type(node)])
            if name.startswith("_") and not name.startswith("__"):
                yield name


def _names_that_cannot_change(tree: ast.Module) -> Iterator[str]:
    """Names that are also written where `_rename` does not look, such as in a string that `getattr` is given."""
    for node in ast.walk(tree):
        match node:
            case ast.Constant(str(name)) | ast.keyword(str(name)) | ast.ExceptHandler(name=str(name)):
                yield name
            case ast.alias(name, as_name):
                yield as_name or name
            case ast.Global(names) | ast.Nonlocal(names):
                yield from names


def _names(tree: ast.AST) -> Iterator[str]:
    return (getattr(node, _NAME_FIELDS[type(node)]) for node in ast.walk(tree) if type(node) in _NAME_FIELDS)


def _rename(tree: ast.AST, new_names: dict[str, str], kinds: UnionType | type = ast.AST) -> None:
    for node in ast.walk(tree):
        if (field := _NAME_FIELDS.get(type(node))) and isinstance(node, kinds):
            setattr(node, field, new_names.get(name := getattr(node, field), name))
