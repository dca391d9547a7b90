"""Wakepost as users get it: built from the last commit, and installed outside the checkout."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from host_tests.support.programs.processes import program

pytestmark = [pytest.mark.install, pytest.mark.timeout(900)]

ROOT = Path(__file__).parents[1]


def run(*command, cwd, **environment):
    done = subprocess.run(command, cwd=cwd, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(folder, requirement, **environment):
    run(sys.executable, "-m", "venv", "venv", cwd=folder)
    run(folder / "venv/bin/pip", "install", requirement, cwd=folder, **environment)
    return folder / "venv/bin/wakepost"


def assert_demo_and_sim_run(wakepost, folder):
    assert "http://127.0.0.1" in run(wakepost, "demo", "--duration", "5s", cwd=folder)
    assert '"lost": 0' in run(wakepost, "sim", "--devices", "3", "--duration", "2h", "--json", cwd=folder)


@pytest.fixture
def clone(tmp_path):
    run(program("git"), "clone", "--quiet", ROOT, "clone", cwd=tmp_path)
    return tmp_path / "clone"


def test_a_wheel_is_compiled_and_carries_the_firmware_and_the_boards(tmp_path, clone):
    program("cc")
    run(sys.executable, "-m", "build", "--outdir", tmp_path, cwd=clone)
    wakepost = install(tmp_path, next(tmp_path.glob("*.whl")))

    assert "(compiled)" in run(wakepost, "--version", cwd=tmp_path)
    assert_demo_and_sim_run(wakepost, tmp_path)
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    assert list(packages.glob("wakepost_tools/_compiled/*/wakepost_node.cycle.*"))
    assert list(packages.glob("wakepost_boards/*.toml"))
    assert list(packages.glob("wakepost_node/hw/*.py"))
    assert not (packages / "esptool").exists()


def test_with_no_compiler_a_git_url_installs_and_runs_interpreted(tmp_path, clone):
    wakepost = install(tmp_path, f"git+{clone.as_uri()}", CC="/no/such/compiler")

    assert "(interpreted)" in run(wakepost, "--version", cwd=tmp_path)
    assert_demo_and_sim_run(wakepost, tmp_path)


def test_make_demo_runs_from_a_fresh_clone_and_an_edit_disables_the_compiled_build(clone):
    program("cc")
    assert "http://127.0.0.1" in run(program("make"), "demo", "ARGS=--duration 5s", cwd=clone)
    assert "(compiled)" in run(".venv/bin/wakepost", "--version", cwd=clone)

    with (clone / "gateway/wakepost_gateway/broker/broker.py").open("a") as source:
        source.write("\n")

    assert "(interpreted)" in run(".venv/bin/wakepost", "--version", cwd=clone)
