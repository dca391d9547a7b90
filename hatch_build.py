"""Compiles the gateway's and the simulator's hot modules with mypyc, in any install that has a C compiler.

`python hatch_build.py [gateway] [simulator]` makes those builds, if they are not current.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

PACKAGES = sorted(Path(__file__).resolve().parent.glob("*/wakepost_*/"))
sys.path[:0] = [str(package.parent) for package in PACKAGES]

from wakepost_gateway import compiled as gateway  # noqa: E402
from wakepost_tools.sim import compiled as simulator  # noqa: E402

BUILDS = {"gateway": gateway.BUILD, "simulator": simulator.BUILD}
# The builds run side by side. A machine with less memory than this, such as a small Pi, makes only the gateway's.
MIN_MEMORY_FOR_BOTH = 3_000_000_000
# These inline functions across files, and make calls direct: between compiled functions, and into Python.
LINUX_FLAGS = ["-flto=auto", "-fno-semantic-interposition", "-fno-plt"]


class CompileHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        for name, compiled in compile_side_by_side().items():
            build = BUILDS[name]
            if not compiled:
                self.app.display_warning(f"Could not compile the {name}, so it will run interpreted.")
            elif version != "editable":
                target = build.folder.relative_to(build.package.parent).as_posix()
                build_data["force_include"][str(build.folder)] = target
                build_data.update(pure_python=False, infer_tag=True)


def compile_side_by_side() -> dict[str, bool]:
    """Returns whether each build succeeded. Each has a process, since mypyc and setuptools exit when they fail."""
    is_small = (
        sys.platform == "linux"
        and os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") < MIN_MEMORY_FOR_BOTH
    )
    names = ["gateway"] if is_small else BUILDS
    processes = {name: subprocess.Popen([sys.executable, __file__, name]) for name in names}
    return {name: process.wait() == 0 for name, process in processes.items()}


def compile_in(scratch: Path, build: gateway.Build) -> None:
    """Compiles a copy of the source in `scratch`, and replaces any earlier build with the result."""
    from mypyc.build import mypycify
    from setuptools import setup

    for package in PACKAGES:
        shutil.copytree(package, scratch / package.name, ignore=shutil.ignore_patterns("_compiled", "*.pyc"))
    sources = [name.replace(".", "/") + ".py" for name in build.sources]
    with chdir(scratch):
        if build is simulator.BUILD:
            for source in map(Path, sources):
                source.write_text(simulator.prepare(source.as_posix(), source.read_text("utf-8")), "utf-8")
        arguments = ["--config-file=", "--follow-imports=silent", *sources]
        # To fit a Pi of 512 MB: mypyc's 300 MB are freed before the C compiler runs, and the C is in many files.
        generate = partial(mypycify, opt_level="3", debug_level="0", multi_file=True)
        with ProcessPoolExecutor(1) as pool:
            modules = pool.submit(generate, arguments, group_name=f"{build.package.name}.hot").result()
        # Where mypyc has put the shared header.
        modules[0].include_dirs.append(f"build/{build.package.name}")
        for module in modules if sys.platform == "linux" else []:
            module.extra_compile_args = [*module.extra_compile_args, *LINUX_FLAGS]
            module.extra_link_args = ["-O3", "-g0", *LINUX_FLAGS]
        setup(packages=[], ext_modules=modules, script_args=["--quiet", "build_ext", "--build-lib=out"])
    temporary = build.folder.with_suffix(".new")
    shutil.rmtree(build.folder.parent, ignore_errors=True)
    temporary.mkdir(parents=True)
    for library in (scratch / "out").rglob("*.*"):
        shutil.move(library, temporary / ".".join(library.relative_to(scratch / "out").parts))
    temporary.rename(build.folder)


if __name__ == "__main__":
    if not sys.argv[1:]:
        sys.exit(not all(compile_side_by_side().values()))
    for chosen in sys.argv[1:]:
        if not BUILDS[chosen].folder.exists():
            with tempfile.TemporaryDirectory() as folder:
                compile_in(Path(folder), BUILDS[chosen])
