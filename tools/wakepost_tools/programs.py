"""Finds the external programs that the tools run."""

import os
import shutil
import sysconfig

from wakepost_gateway.errors import UserError


def find_program(name: str, advice: str) -> str:
    """Searches this Python environment's `bin`, then the PATH. `advice` ends the error if it is missing."""
    folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    if found := shutil.which(name, path=folders):
        return found
    raise UserError(f"{name} is not on the PATH. {advice}")
