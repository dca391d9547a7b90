"""Events are saved soon after a quiet spell, and seldom in a flood."""

from host_tests.support.gateway.rig import Rig
from wakepost_gateway.runtime.event_store import EventStore
from wakepost_gateway.runtime.events import MAX_RECENT_EVENTS


def stored_events(rig):
    services = rig.core.services
    EventStore(services.events, services.journal, services.clock, services.timers)
    return services.events


def test_an_event_survives_a_crash_a_second_later():
    rig = Rig()
    stored_events(rig).emit("refusal", "a wrong password")
    rig.wait(1)
    rig.crash()
    assert [event.text for event in stored_events(rig).recent] == ["a wrong password"]


def test_a_flood_is_saved_a_few_times_an_hour_and_an_idle_gateway_saves_nothing():
    rig = Rig()
    events = stored_events(rig)
    for _ in range(3 * 360):
        for _ in range(10):
            events.emit("refusal", "a wrong password")
        rig.wait(10)
    rig.wait(900)
    commits = len(rig.commits)
    rig.wait(86_400)
    assert commits == len(rig.commits) < 35
    assert len(list(rig.database.scan("event/"))) == MAX_RECENT_EVENTS
