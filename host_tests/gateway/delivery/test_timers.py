"""Timers fire once, as soon as they are due, also while their heap is being compacted."""

from functools import partial
from random import Random

from wakepost_gateway.runtime.timers import COMPACTED_AT_ONCE, Timers


def test_many_timers_fire_when_due_however_they_are_moved_and_cancelled():
    random, timers, fired, due = Random(1), Timers(), [], {}
    many = [timers.new(partial(fired.append, number)) for number in range(5 * COMPACTED_AT_ONCE)]
    for now in range(100):
        for number in random.sample(range(len(many)), 1000):
            if random.random() < 0.2:
                many[number].cancel()
                due.pop(number, None)
            else:
                due[number] = now + random.uniform(0, 200)
                many[number].set(due[number])
        assert timers.next_at <= min(due.values())
        timers.run(now)
        assert sorted(fired) == sorted(number for number in due if due[number] <= now)
        while fired:
            del due[fired.pop()]
