"""Runs code on real MicroPython, with the firmware and `host_tests` on its path."""

import subprocess
from pathlib import Path

import wakepost_node
from host_tests.support.programs.processes import program

PATH = f".frozen:{Path(wakepost_node.__file__).parents[1]}:{Path(__file__).parents[3]}"


def micropython(*arguments, path=PATH):
    """Returns what it printed."""
    command = [program("micropython"), *map(str, arguments)]
    done = subprocess.run(command, env={"MICROPYPATH": str(path)}, capture_output=True, text=True, timeout=90)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def call(function, *arguments):
    """Calls on MicroPython a function that CPython has imported from `host_tests`."""
    name = function.__name__
    return micropython("-c", f"from {function.__module__} import {name}; {name}(*{arguments!r})")


def cases(module):
    return [function for name, function in vars(module).items() if name.startswith("case_")]
