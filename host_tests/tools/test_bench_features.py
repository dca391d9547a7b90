"""The features' benchmark runs. These tests assert nothing about speed."""

import pytest

from host_tests.support.programs.processes import program, wakepost


@pytest.mark.soak
@pytest.mark.timeout(600)
def test_every_trial_gives_figures(tmp_path):
    program("mosquitto")
    done = wakepost("bench", "features", "--scale", 0.03, cwd=tmp_path, timeout=600)

    assert done.returncode == 0, done.stderr
    for label in "export --format xlsx", "retained clear", "with a salvage", "the slowest --help":
        assert label in done.stdout
    assert not list(tmp_path.iterdir())


def test_an_unknown_trial_is_named():
    assert "no trial called 'exports'" in wakepost("bench", "features", "exports").stderr
