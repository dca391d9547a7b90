"""Installs the real programs that the tests run against, from conda-forge, into `.programs`."""

import asyncio
import sysconfig
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

PROGRAMS = Path(__file__).parents[3] / ".programs"


def fetch(folder, specs):
    """Installs conda-forge packages into a folder of `.programs`, and returns that folder."""
    # rattler's threads can crash the interpreter as it shuts down. A forked process exits without that step.
    with ProcessPoolExecutor(1, get_context("fork")) as pool:
        pool.submit(_install, PROGRAMS / folder, specs).result()
    return PROGRAMS / folder


def _install(prefix, specs):
    import rattler

    async def install():
        records = await rattler.solve(
            ["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, show_progress=False)

    asyncio.run(install())


if __name__ == "__main__":
    prefix = fetch("peers", ["micropython 1.29.*", "mosquitto 2.0.20.*"])
    for program in [*prefix.glob("*bin/micropython"), *prefix.glob("*bin/mosquitto*")]:
        link = Path(sysconfig.get_path("scripts"), program.name)
        link.unlink(missing_ok=True)
        link.symlink_to(program)
