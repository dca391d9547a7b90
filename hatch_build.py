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
LAYOUT = runpy.run_path(str(GATEWAY / "wakepost_gateway" / "compiled.py"))
BUILD: Path = LAYOUT["build_folder"]()


class CompileHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # In a process of its own, since mypyc and setuptools exit when they fail.
        if subprocess.run([sys.executable, __file__], check=False).returncode:
            self.app.display_warning("Could not compile the gateway, so it will run interpreted.")
        elif version != "editable":
            build_data["force_include"][str(BUILD)] = BUILD.relative_to(GATEWAY).as_posix()
            build_data.update(pure_python=False, infer_tag=True)


def compile_in(scratch: Path) -> None:
    from contextlib import chdir

    from mypyc.build import mypycify
    from setuptools import setup

    shutil.copytree(
        GATEWAY, scratch, dirs_exist_ok=True, ignore=shutil.ignore_patterns("_compiled", "__pycache__")
    )
    sources = [str(path.relative_to(GATEWAY)) for path in LAYOUT["hot_sources"]()]
    with chdir(scratch):
        arguments = ["--config-file=", "--follow-imports=silent", *sources]
        modules = mypycify(arguments, opt_level="2", debug_level="0", group_name="wakepost_gateway.hot")
        setup(packages=[], ext_modules=modules, script_args=["--quiet", "build_ext", "--build-lib=out"])
    draft = BUILD.with_suffix(".new")
    shutil.rmtree(BUILD.parent, ignore_errors=True)
    draft.mkdir(parents=True)
    for library in (scratch / "out").rglob("*.*"):
        shutil.move(library, draft / ".".join(library.relative_to(scratch / "out").parts))
    draft.rename(BUILD)


if __name__ == "__main__" and not BUILD.exists():
    with tempfile.TemporaryDirectory() as folder:
        compile_in(Path(folder))
