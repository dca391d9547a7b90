"""The histogram of commit times, which loads prometheus-client only when it must."""

import asyncio
import subprocess
import sys

from wakepost_gateway.net.commit_times import MAX_QUEUED, CommitTimes


def test_every_commit_is_counted_before_and_after_the_queue_fills():
    times = CommitTimes()

    async def commit():
        for _ in range(3 * MAX_QUEUED):
            times.observe(0.5)

    asyncio.run(commit())
    (metric,) = times.histogram().collect()
    values = {sample.labels.get("le", sample.name): sample.value for sample in metric.samples}
    assert values["0.25"] == 0
    assert values["0.5"] == values["wakepost_commit_seconds_count"] == 3 * MAX_QUEUED
    assert "wakepost_commit_seconds_created" not in values


def test_the_gateway_starts_without_importing_the_web_libraries():
    code = "import sys, wakepost_gateway.process.app; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"aiohttp", "prometheus_client"} & set(modules)
