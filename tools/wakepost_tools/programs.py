"""Finds the outside programs that the tools run."""

import os
import shutil
import sysconfig

from wakepost_gateway.errors import UserError


def find_program(name: str, way_out: str) -> str:
    """Looks in this environment's own `bin` first, which need not be on the PATH."""
    folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    if found := shutil.which(name, path=folders):
        return found
    raise UserError(f"{name} is not on the PATH. {way_out}")
