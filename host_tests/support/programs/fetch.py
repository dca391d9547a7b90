"""Installs the real programs that the tests run against, from conda-forge, into `.programs`."""

import asyncio
import sysconfig
from pathlib import Path

import rattler

PROGRAMS = Path(__file__).parents[3] / ".programs"


def fetch(folder, specs):
    """Installs conda-forge packages into a folder of `.programs`, and returns that folder."""

    async def install():
        records = await rattler.solve(
            ["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, PROGRAMS / folder, show_progress=False)

    asyncio.run(install())
    return PROGRAMS / folder


if __name__ == "__main__":
    prefix = fetch("peers", ["micropython 1.29.*", "mosquitto 2.0.20.*"])
    for program in [*prefix.glob("*bin/micropython"), *prefix.glob("*bin/mosquitto*")]:
        link = Path(sysconfig.get_path("scripts"), program.name)
        link.unlink(missing_ok=True)
        link.symlink_to(program)
