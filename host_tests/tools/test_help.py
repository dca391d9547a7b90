"""What a newcomer sees first: the lists of commands, and a command run in the wrong folder."""

import pytest

from host_tests.support.programs.processes import wakepost


@pytest.mark.parametrize("group", ["", "device", "user", "retained", "refused"])
def test_no_summary_of_a_command_is_cut_short(group):
    summaries = wakepost(*group.split(), "--help").stdout.partition("Commands:")[2]
    assert summaries and "..." not in summaries


def test_the_wrong_folder_gets_an_error_with_advice(tmp_path):
    result = wakepost("status", cwd=tmp_path)
    assert result.returncode == 1
    assert f"There is no {tmp_path}/wakepost.toml. Change to the gateway's folder" in result.stderr
