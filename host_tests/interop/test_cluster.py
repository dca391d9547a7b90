"""Three gateways and three RabbitMQ nodes, with a node or an `unpack` killed under load: `make test-cluster`."""

import json
import re
import subprocess
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from host_tests.support.programs.paho import Paho
from host_tests.support.programs.processes import WAKEPOST, eventually
from host_tests.support.programs.rabbit import Cluster

SITES = ["acme/a", "acme/b", "acme/c"]
MESSAGES = 3000  # From each site. Every hundredth is an alarm.


def messages(site):
    return [(f"{site}/d{n % 20}/{'telemetry' if n % 100 else 'alarm'}", b"%d" % n) for n in range(MESSAGES)]


def publish_load(gateway, site):
    with Paho(gateway.url) as devices:
        for message in messages(site):
            assert devices.publish(*message) == 0
            time.sleep(0.002)


@pytest.mark.cluster
@pytest.mark.timeout(900)
def test_nothing_is_lost_when_a_node_is_killed_under_load(tmp_path, start_gateway):
    with Cluster(tmp_path) as cluster, Paho(cluster.urls[2], "consumer", expiry_s=3600) as consumer:
        consumer.subscribe("acme/+/+/+")
        url_orders = [
            cluster.urls,
            cluster.urls[::2] + cluster.urls[1:2],
            cluster.urls[1:] + cluster.urls[:1],
        ]
        gateways = [
            start_gateway(f"[bridge]\nurls = {json.dumps(urls)}", site)
            for site, urls in zip(SITES, url_orders, strict=True)
        ]
        eventually(lambda: all(gateway.api.get("uplink")["state"] == "connected" for gateway in gateways))

        with ThreadPoolExecutor() as pool:
            load = pool.map(publish_load, gateways, SITES)
            consumer.wait_until(lambda: len(consumer.messages) > MESSAGES, 120)
            cluster.kill(0)
            assert len(consumer.messages) < 2 * MESSAGES
            for site in SITES:
                eventually(lambda site=site: consumer.publish(f"{site}/d1/command", b"read") == 0, 120)
            list(load)

        expected = {message for site in SITES for message in messages(site)}
        eventually(lambda: expected <= {(each.topic, each.payload) for each in list(consumer.messages)}, 180)
        for gateway, site in zip(gateways, SITES, strict=True):
            assert (
                gateway.api.get("uplink")["url"] != cluster.urls[0]
                and not gateway.api.get("uplink")["refused"]
            )
            with Paho(gateway.url, "d1") as device:
                device.subscribe(f"{site}/d1/command")
                assert device.receive(1, 120)[0].payload == b"read"
        alarms = [each for each in consumer.messages if each.topic.endswith("/alarm")]
        assert (
            len({dict(each.properties.UserProperty)["wakepost-id"] for each in alarms}) == 3 * MESSAGES / 100
        )
        repeats = Counter((each.topic, each.payload) for each in consumer.messages)
        print(f"{len(expected)} messages, none lost, {sum(repeats[each] - 1 for each in expected)} repeats")


@pytest.mark.cluster
@pytest.mark.timeout(900)
def test_a_group_of_unpackers_shares_the_load_and_outlives_a_member(tmp_path, start_gateway):
    with (
        Cluster(tmp_path) as cluster,
        Paho(cluster.urls[2], "consumer", expiry_s=3600) as consumer,
        ExitStack() as stack,
    ):
        consumer.subscribe("acme/+/+/+")
        # RabbitMQ has no shared subscriptions. With these names, each member gets one of the sites.
        logs, members = [tmp_path / f"unpack-0{letter}.log" for letter in "abc"], []
        for url, log in zip(cluster.urls, logs, strict=True):
            options = "--url", url, "--site", "acme/+", "--group", "g", "--client-id", log.stem
            command = [*WAKEPOST, "unpack", *options, "--state", log.with_suffix("")]
            members.append(
                stack.enter_context(subprocess.Popen(command, stderr=stack.enter_context(log.open("w"))))
            )
            stack.callback(members[-1].kill)
        eventually(lambda: all("unpacking" in log.read_text() for log in logs), 60)
        packed = 'pack_age = "0.1s"\n[types.telemetry]\npack = true'
        gateways = [
            start_gateway(f'[bridge]\nurls = ["{url}"]\n{packed}', site)
            for site, url in zip(SITES, cluster.urls, strict=True)
        ]

        with ThreadPoolExecutor() as pool:
            load = pool.map(publish_load, gateways, SITES)
            consumer.wait_until(lambda: len(consumer.messages) > MESSAGES, 120)
            members[0].kill()
            list(load)

        expected = {message for site in SITES for message in messages(site)}
        eventually(lambda: all(gateway.api.get("uplink")["waiting"] == 0 for gateway in gateways), 180)
        eventually(lambda: expected <= {(each.topic, each.payload) for each in list(consumer.messages)}, 60)
        for member in members[1:]:
            member.terminate()
            member.wait()
        shares = [int(re.search(r"messages=(\d+)", log.read_text())[1]) for log in logs[1:]]
        print(
            f"{len(expected)} messages, {len(consumer.messages)} deliveries, {shares} from the members that lived"
        )
        assert all(0.9 * MESSAGES < share < 2.2 * MESSAGES for share in shares)
