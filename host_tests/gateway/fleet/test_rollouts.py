"""Rollouts, on an in-memory gateway. The devices here only say how their update went."""

import json

import pytest

from host_tests.support.gateway.fleet import FleetRig
from host_tests.support.gateway.rig import SITE, accounts_of
from wakepost_gateway.errors import UserError
from wakepost_gateway.fleet.updates import rollouts
from wakepost_gateway.fleet.updates.records import ROLLOUT_MEMBER, UPDATE_FILES, Offer
from wakepost_gateway.mqtt.packets import Message
from wakepost_gateway.store.blobs import blob_id

NAMES = ["a", "b", "c", "d"]


@pytest.fixture
def rig():
    rig = FleetRig(accounts=accounts_of(*NAMES, "late", "odd", "current", "released"))
    for name in NAMES:
        say(rig, name, description=b"old")
    return rig


def say(rig, name, description=b"", **status):
    """The device reports on the first update in its queue. With no `phase`, it begins its trial."""
    rig.core.begin_turn()
    for update in rig.fleet.updates.queued(name)[:1]:
        status |= {"serial": update.serial, "id": update.update_id, "received": update.size}
    answers = rig.fleet.updates.answer(name, description, json.dumps({"revision": 1} | status).encode())
    rig.wait(1)
    return [answer.payload for answer in answers]


def confirm(rig, name):
    say(rig, name)
    say(rig, name, phase="confirmed")


def roll_out(rig, canary=0, start=True, names=NAMES, before=b"old", after=b"new"):
    rig.core.begin_turn()
    updates = rig.fleet.updates
    offer = Offer(updates.add(b"package"), updates.files.add(after))
    rollout = rig.fleet.rollouts.create("probe.py", {blob_id(before): offer, blob_id(after): None}, canary)
    for name in names:
        rig.fleet.rollouts.add(rollout, name)
    if start:
        rig.fleet.rollouts.start(rollout)
    rig.wait(1)
    return rollout


def phases(rig, number=1):
    return [member.phase for member in rig.fleet.rollouts.by_number[number].members.values()]


def restart(rig):
    rig.restart_cleanly(1)
    rig.wait(1)


def test_the_rest_wait_for_every_canary_and_a_later_rollback_still_stops_them(rig):
    roll_out(rig, canary=2)
    say(rig, "a", phase="confirmed")
    restart(rig)
    assert phases(rig) == ["confirmed", "waiting", "held", "held"]
    say(rig, "b", phase="confirmed")
    assert phases(rig)[2:] == ["waiting", "waiting"]
    say(rig, "c", phase="rolled back", cause="it hung")
    assert phases(rig)[2:] == ["rolled back", "cancelled"]


def test_without_canaries_a_rollback_stops_nobody_and_all_share_one_problem(rig):
    roll_out(rig)
    for name in "ab":
        say(rig, name, phase="rolled back", cause="it hung")
    restart(rig)
    assert phases(rig)[2:] == ["waiting", "waiting"]
    (problem,) = rig.problems.current()
    assert problem.text == "Rollout 1 (probe.py) rolled back on b and 1 more: it hung"
    for name in "ab":
        rig.fleet.forget(name)
    assert rig.problems.current() == []


def test_a_canary_that_is_removed_is_replaced(rig):
    roll_out(rig, canary=1)
    rig.fleet.forget("a")
    rig.wait(1)
    assert phases(rig) == ["cancelled", "waiting", "held", "held"]


def test_a_revert_also_takes_back_a_device_that_was_on_trial(rig):
    rollout = roll_out(rig)
    confirm(rig, "a")
    say(rig, "b")
    rig.fleet.rollouts.revert(rollout)
    with pytest.raises(UserError, match="already reverts"):
        rig.fleet.rollouts.revert(rollout)
    restart(rig)
    assert phases(rig) == ["confirmed", "trial", "cancelled", "cancelled"]
    say(rig, "a", phase="confirmed")
    assert rig.fleet.rollouts.by_number[2].state == "running"
    for _ in ("the update", "its reversal"):
        say(rig, "b", phase="confirmed")
    assert (phases(rig, 2), rig.fleet.rollouts.by_number[2].state) == (["confirmed", "confirmed"], "done")


def test_a_revert_that_cannot_be_queued_is_a_problem_until_the_device_confirms_an_update(rig):
    first = roll_out(rig, names="ab")
    confirm(rig, "a")
    confirm(rig, "b")
    rig.fleet.forget("b")
    roll_out(rig, names="a", before=b"new", after=b"newer")
    confirm(rig, "a")
    reversal = rig.fleet.rollouts.revert(first)
    rig.wait(1)
    assert (phases(rig, 3), reversal.failed) == (["failed", "cancelled"], ["a"])
    restart(rig)
    assert [problem.text for problem in rig.problems.current()] == [
        "Rollout 3 (revert 1) failed on a: a can revert only the last update that it confirmed."
    ]
    roll_out(rig, names="a", before=b"newer", after=b"newest")
    confirm(rig, "a")
    assert rig.problems.current() == []


def test_a_rollout_that_a_restart_cut_short_goes_to_nobody(rig):
    roll_out(rig, start=False)
    restart(rig)
    assert phases(rig) == ["cancelled"] * 4


def test_a_lost_record_leaves_no_device_held_for_ever(rig):
    roll_out(rig, canary=1)
    ROLLOUT_MEMBER.delete(rig.core.services.journal, "1/d")
    restart(rig)
    assert rig.fleet.updates.queued("d") == []


def test_a_board_is_asked_what_it_runs_until_it_answers_if_its_update_was_built_on_one_that_failed(rig):
    roll_out(rig)
    roll_out(rig, before=b"new", after=b"newer")
    say(rig, "a")
    say(rig, "a", phase="rolled back")
    say(rig, "a")
    for _ in ("the link breaks", "and breaks again"):
        assert say(rig, "a", phase="confirmed", revision=2) == [b"D"]
    say(rig, "a", b"old, with the second update", phase="confirmed", revision=2)
    assert rig.fleet.updates.description("a") == b"old, with the second update"
    rig.fleet.updates.revert("a", 2)
    assert rig.fleet.updates.description("a") == b"old"


def test_a_description_that_came_during_a_trial_is_not_trusted_after_a_rollback(rig):
    roll_out(rig)
    say(rig, "a")
    say(rig, "a", b"new", revision=2, busy=True)
    assert say(rig, "a", phase="rolled back", revision=3) == [b"D"]


def test_what_a_cancelled_update_held_is_not_expected_from_a_later_one(rig):
    first = roll_out(rig)
    roll_out(rig, before=b"new", after=b"newer")
    rig.fleet.rollouts.cancel(first)
    rig.wait(1)
    assert rig.fleet.updates.description("a") == b"old"


def test_a_device_that_has_not_reported_gets_the_update_when_it_does_if_that_suits_it(rig):
    late = ["late", "odd", "current", "released"]
    roll_out(rig, canary=1, names=["a", *late])
    roll_out(rig, names=["late"], before=b"new", after=b"newer")
    confirm(rig, "a")
    restart(rig)
    assert phases(rig) == ["confirmed", *["not reported"] * 4]
    assert say(rig, "late", b"old")[0].startswith(b"O")
    say(rig, "odd", b"other sensors")
    say(rig, "current", b"new")
    rig.core.broker.publish(Message(f"{SITE}/released/state", b'{"firmware":"0.1.0"}'))
    assert phases(rig) == ["confirmed", "downloading", "left out", "up to date", "left out"]
    assert rig.fleet.updates.description("late") == b"newer"
    (problem,) = rig.problems.current()
    assert problem.text.startswith("Rollout 1 (probe.py) left out released and 1 more: ")


def test_a_package_that_waits_for_a_first_report_is_deleted_with_its_last_device(rig):
    rollout = roll_out(rig, names=["late", "odd"])
    rig.fleet.forget("odd")
    rig.fleet.rollouts.cancel(rollout)
    rig.wait(1)
    assert phases(rig) == ["cancelled", "cancelled"]
    assert UPDATE_FILES.get(rig.core.services.journal, blob_id(b"package")) is None


def test_a_board_whose_description_is_lost_is_asked_again(rig):
    UPDATE_FILES.delete(rig.core.services.journal, blob_id(b"old"))
    restart(rig)
    assert rig.fleet.updates.description("a") is None
    assert rig.fleet.updates.has_news("a")


def test_a_package_is_stored_once_and_only_the_latest_rollouts_are_kept(rig, monkeypatch):
    monkeypatch.setattr(rollouts, "MAX_ENDED_ROLLOUTS", 1)
    for _ in range(3):
        rig.fleet.rollouts.cancel(roll_out(rig))
        rig.wait(1)
    roll_out(rig)
    restart(rig)
    assert list(rig.fleet.rollouts.by_number) == [3, 4]
    assert sorted(data for _, data in UPDATE_FILES.scan(rig.core.services.journal)) == [
        b"new",
        b"old",
        b"package",
    ]
