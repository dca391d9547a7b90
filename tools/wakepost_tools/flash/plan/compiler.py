"""Compiles the firmware with mpy-cross. Bytecode loads faster than source, and in far less memory."""

import ast
import re
import subprocess
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import mpy_cross  # type: ignore[import-untyped]

import wakepost_node
from wakepost_gateway.config.reader import read_text
from wakepost_gateway.errors import UserError
from wakepost_tools.flash.plan.linking import layout, overlays
from wakepost_tools.flash.plan.linking.linker import link
from wakepost_tools.flash.plan.linking.short_names import internal_attributes, share_names, shorten_names

MAIN = "main.py"
TRIAL_LOADER = "update/wakepost_trial.mpy"
# Earlier ones lack pre-shared keys, some chips' wake pins, and PPP that is safe with threads.
MIN_MICROPYTHON = (1, 29)
_FIRMWARE = Path(wakepost_node.__file__).parent
_NO_LINE_NUMBERS = "-O3"  # Line numbers would take kilobytes of heap. Users' own files keep theirs.
_CALLED_BY_USERS = ("board", "drivers.", "hw.pins", "hw.tcp", "mqtt.", "settings")
_IMPORTED_BY_USERS = ("mqtt.", "hw.tcp")
# Left out first, or their names could not be shortened.
_STANDALONE_CLIENTS = ("aio.", "base_client", "simple")
_NOT_FOR_BOARDS = ("board", "hw.main", "hw.unix.__main__", "mqtt.stream", "update.trial_boot")


def loader() -> bytes:
    """The board's `main.py`. MicroPython reads it as source at every wake, so what does not run is left out."""
    tree = ast.parse((_FIRMWARE / "hw" / MAIN).read_bytes())
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(node):
            del node.body[0]
        if isinstance(node, ast.FunctionDef):
            node.returns = None
        elif isinstance(node, ast.arg):
            node.annotation = None
    source = re.sub(r"(?m)^(    )+", lambda indent: "\t" * (len(indent[0]) // 4), ast.unparse(tree))
    return f"# Wakepost's loader, from wakepost_node/hw/main.py\n{source}\n".encode()


@cache
def trial_loader() -> bytes:
    """`update.trial_boot` and what it imports, as the one file that `main.py` loads."""
    trees = {
        f"wakepost_node.update.{name}": _without_typing(
            ast.parse((_FIRMWARE / f"update/{name}.py").read_bytes())
        )
        for name in ("files", "trial_boot")
    }
    linked = link(trees, {"trial": _in_package(("update.trial_boot",))}, ())["trial"]
    return _compile(ast.unparse(linked), Path(TRIAL_LOADER), "trial", _NO_LINE_NUMBERS)


@cache
def firmware_sources() -> Mapping[str, str]:
    """The source that is compiled for a board, with every driver, by path from the folder that holds the package."""
    trees = {}
    for path in sorted(_FIRMWARE.rglob("*.py")):
        module = ".".join(path.relative_to(_FIRMWARE.parent).with_suffix("").parts)
        if not module.startswith(_in_package(_STANDALONE_CLIENTS)):
            trees[module] = _without_typing(ast.parse(path.read_text(encoding="utf-8")))
    in_overlays = overlays.select(trees, layout.OVERLAYS)
    attributes = internal_attributes(trees, _in_package(_CALLED_BY_USERS))
    shorten_names(trees, _in_package(_CALLED_BY_USERS))
    trees = {
        module: tree
        for module, tree in trees.items()
        if module not in _in_package(_NOT_FOR_BOARDS) and _has_code(tree)
    }
    units = {unit: _in_package(roots) for unit, roots in layout.UNITS.items()}
    trees = link(trees, units, _in_package(_IMPORTED_BY_USERS))
    share_names(trees, attributes)
    trees |= overlays.move(trees, in_overlays)
    return {f"{module.replace('.', '/')}.py": ast.unparse(tree) for module, tree in trees.items()}


@cache
def compile_firmware() -> Mapping[str, bytes]:
    """The firmware's files, keyed by their paths in a bundle."""
    files = {}
    for path, source in firmware_sources().items():
        stem = path.removesuffix(".py")
        module = stem.replace("/", ".")  # For tracebacks. Unlike the file's name, it is in the heap already.
        files[f"{stem}.mpy"] = _compile(source, Path(path), module, _NO_LINE_NUMBERS)
    return files


def bytecode_version(firmware: Mapping[str, bytes]) -> int:
    """The version in the header of a .mpy file. A board's MicroPython must support the same one."""
    return firmware["wakepost_node/__init__.mpy"][1]


def _in_package(names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(f"wakepost_node.{name}" for name in names)


def _without_typing(tree: ast.Module) -> ast.Module:
    """Drops `TYPE_CHECKING`, what it guards, and the import of `const`, which mpy-cross recognises by name.

    Each would take a place among the globals of nearly every module.
    """
    for node in list(tree.body):
        match node:
            case ast.Assign([ast.Name("TYPE_CHECKING" | "const")]) | ast.If(ast.Name("TYPE_CHECKING"), _, []):
                tree.body.remove(node)
            case ast.ImportFrom("wakepost_node"):
                node.names = [alias for alias in node.names if alias.name != "const"]
                if not node.names:
                    tree.body.remove(node)
    return tree


def _has_code(tree: ast.Module) -> bool:
    """False for an `__init__.py` that holds only a docstring, which a board need not load."""
    return any(not isinstance(node, ast.Expr) for node in tree.body)


def compile_file(path: Path, name: str) -> bytes:
    """Returns the bytecode. `name` is the file's name in the board's tracebacks."""
    return _compile(read_text(path), path, name)  # Read as text, since mpy-cross rejects a byte order mark.


def _compile(text: str, path: Path, name: str, *flags: str) -> bytes:
    with TemporaryDirectory() as scratch:
        source, target = Path(scratch, "source.py"), Path(scratch, "source.mpy")
        source.write_text(text, encoding="utf-8")
        process = mpy_cross.run(*flags, "-s", name, "-o", target, source, stderr=subprocess.PIPE)
        errors = process.communicate()[1].decode(errors="replace").replace(str(source), name)
        if process.returncode:
            raise UserError(f"{path} is not valid MicroPython:\n{errors.strip()}")
        return target.read_bytes()
