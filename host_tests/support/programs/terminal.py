"""Runs a command at a real terminal, and answers its questions."""

import os
import select
import subprocess
from contextlib import suppress

from host_tests.support.programs.processes import WAKEPOST


def run_at_terminal(arguments, answers):
    """`answers` maps a part of each question, in order, to what is typed. Returns all that was shown."""
    ours, theirs = os.openpty()
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    shown, waiting = "", list(answers.items())
    with subprocess.Popen([*WAKEPOST, *map(str, arguments)], start_new_session=True, **streams) as process:
        os.close(theirs)
        with suppress(OSError):  # How Linux says that the other end has closed.
            while select.select([ours], [], [], 60)[0] and (data := os.read(ours, 4096)):
                shown += data.decode(errors="replace")
                if waiting and waiting[0][0] in shown.splitlines()[-1] and shown.endswith(": "):
                    os.write(ours, f"{waiting.pop(0)[1]}\n".encode())
        os.close(ours)
    assert process.returncode == 0 and not waiting, shown
    return shown
