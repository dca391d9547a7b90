"""A problem is stored, and stays until its cause ends or someone dismisses it."""

from host_tests.support.programs.processes import wakepost


def test_a_problem_outlives_a_restart_and_returns_after_dismissal_only_if_it_worsens(rig):
    rig.problems.report("cause", "warning", "bad")
    rig.settle()
    rig.cut_power()
    problems, changes = rig.problems, []
    problems.listeners.append(lambda problem, change: changes.append((change, problem.text)))
    problems.report("cause", "warning", "bad")
    assert problems.dismiss("cause") and not problems.dismiss("cause")
    problems.report("cause", "warning", "still bad")
    assert problems.current() == []
    problems.report("cause", "critical", "worse")
    problems.resolve("cause")
    assert changes == [("dismissed", "bad"), ("raised", "worse"), ("resolved", "worse")]


def test_a_sum_starts_again_once_it_is_dismissed(rig):
    problems = rig.problems
    for amount in (2, 3):
        problems.add("lost", "critical", amount, str)
    assert problems.get("lost").text == "5"
    problems.dismiss("lost")
    problems.add("lost", "critical", 1, str)
    assert [problem.text for problem in problems.current()] == ["1"]


def test_problems_are_listed_and_dismissed_at_the_command_line(start_gateway):
    gateway = start_gateway()
    gateway.stop()
    (gateway.folder / "data/wakepost.db").write_bytes(b"")
    listed = wakepost("problems", "list", "-c", gateway.start().config).stdout
    assert "The database was damaged" in listed
    key = listed.split("Key: ")[1].split()[0]
    assert "1 problem dismissed" in wakepost("problems", "dismiss", key, "-c", gateway.config).stdout
    assert "matched no problem" in wakepost("problems", "dismiss", key, "-c", gateway.config).stderr
    assert "damaged" not in wakepost("problems", "list", "-c", gateway.config).stdout
