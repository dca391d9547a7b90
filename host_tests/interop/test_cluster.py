"""Three gateways, three RabbitMQ nodes, and one node killed under load. `make test-cluster` runs it."""

import json
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from host_tests.support.programs.paho import Paho
from host_tests.support.programs.processes import eventually
from host_tests.support.programs.rabbit import Cluster
from wakepost_tools.api import Api

SITES = ["acme/a", "acme/b", "acme/c"]
MESSAGES = 3000  # From each site. Every hundredth is an alarm.


def messages(site):
    return [(f"{site}/d{n % 20}/{'telemetry' if n % 100 else 'alarm'}", b"%d" % n) for n in range(MESSAGES)]


def publish_load(gateway, site):
    with Paho(gateway.url) as devices:
        for message in messages(site):
            assert devices.publish(*message) == 0
            time.sleep(0.002)


def uplink(gateway):
    return Api.at(gateway.config).get("uplink")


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
        eventually(lambda: all(uplink(gateway)["state"] == "connected" for gateway in gateways))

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
            assert uplink(gateway)["url"] != cluster.urls[0] and not uplink(gateway)["refused"]
            with Paho(gateway.url, "d1") as device:
                device.subscribe(f"{site}/d1/command")
                assert device.receive(1, 120)[0].payload == b"read"
        alarms = [each for each in consumer.messages if each.topic.endswith("/alarm")]
        assert (
            len({dict(each.properties.UserProperty)["wakepost-id"] for each in alarms}) == 3 * MESSAGES / 100
        )
        repeats = Counter((each.topic, each.payload) for each in consumer.messages)
        print(f"{len(expected)} messages, none lost, {sum(repeats[each] - 1 for each in expected)} repeats")
