"""Runs the fuzz targets without the fuzzer, on repeatable random mutations of their seed inputs."""

from random import Random

import pytest

from host_tests.fuzz.targets import TARGETS


@pytest.mark.timeout(900)
@pytest.mark.parametrize("runs", [300, pytest.param(20_000, marks=pytest.mark.soak)])
@pytest.mark.parametrize("name", TARGETS)
def test_random_changes_find_no_fault(name, runs):
    (target, seeds), random = TARGETS[name], Random(runs)
    for _ in range(runs):
        data = bytearray(random.choice(seeds))
        for _ in range(1 + len(data) // 30):
            data[random.randrange(len(data))] = random.randrange(256)
        try:
            target(bytes(data))
        except Exception as error:
            pytest.fail(f"{error!r} from the input {data.hex()}")
