"""Compiles the gateway's hot modules with mypyc as part of any install. Without a C compiler it skips that."""

import runpy
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

GATEWAY = Path(__file__).resolve().parent / "gateway"
COMPILED_MODULE = runpy.run_path(str(GATEWAY / "wakepost_gateway" / "compiled.py"))
BUILD: Path = COMPILED_MODULE["BUILD"].folder


class CompileHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # In a process of its own, since mypyc and setuptools exit when they fail.
        if subprocess.run([sys.executable, __file__], check=False).returncode:
            self.app.display_warning("Could not compile the gateway, so it will run interpreted.")
        elif version != "editable":
            build_data["force_include"][str(BUILD)] = BUILD.relative_to(GATEWAY).as_posix()
            build_data.update(pure_python=False, infer_tag=True)


def compile_in(scratch: Path) -> None:
    """Compiles a copy of the source in `scratch`, and replaces any earlier build with the result."""
    from contextlib import chdir

    from mypyc.build import mypycify
    from setuptools import setup

    shutil.copytree(
        GATEWAY, scratch, dirs_exist_ok=True, ignore=shutil.ignore_patterns("_compiled", "__pycache__")
    )
    sources = [str(path.relative_to(GATEWAY)) for path in COMPILED_MODULE["BUILD"].sources.values()]
    with chdir(scratch):
        arguments = ["--config-file=", "--follow-imports=silent", *sources]
        modules = mypycify(arguments, opt_level="3", debug_level="0", group_name="wakepost_gateway.hot")
        if sys.platform == "linux":  # These make calls direct: between compiled functions, and into Python.
            for module in modules:
                module.extra_compile_args = [
                    *module.extra_compile_args,
                    "-fno-semantic-interposition",
                    "-fno-plt",
                ]
        setup(packages=[], ext_modules=modules, script_args=["--quiet", "build_ext", "--build-lib=out"])
    temporary = BUILD.with_suffix(".new")
    shutil.rmtree(BUILD.parent, ignore_errors=True)
    temporary.mkdir(parents=True)
    for library in (scratch / "out").rglob("*.*"):
        shutil.move(library, temporary / ".".join(library.relative_to(scratch / "out").parts))
    temporary.rename(BUILD)


if __name__ == "__main__" and not BUILD.exists():
    with tempfile.TemporaryDirectory() as folder:
        compile_in(Path(folder))
