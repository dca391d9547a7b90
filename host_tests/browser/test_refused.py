"""The list of refused messages, with a TLS uplink to a cloud that refuses them."""

import re

import pytest
from playwright.sync_api import expect

from host_tests.support.gateway.web import PASSWORD, SITE, add_user, report, web_gateway
from host_tests.support.programs.browser import button, card
from host_tests.support.programs.paho import Paho
from host_tests.support.programs.processes import eventually, free_port, gateway_server
from wakepost_tools.provision.certificates import Authority


@pytest.fixture
def refusing(tmp_path_factory):
    """A gateway whose `cloud` accepts only the gateway's own status."""
    folder, port = tmp_path_factory.mktemp("cloud"), free_port()
    authority = Authority(folder)
    authority.create("cloud")
    authority.issue(folder / "server.pem", folder / "server.key", [])
    listener = f'[[listeners]]\nurl = "mqtts://127.0.0.1:{port}"\ncert = "server.pem"\nkey = "server.key"'
    cloud = gateway_server(folder, listener, site="cloud")
    add_user(cloud, "bridge", write=[f"{SITE}/status"])
    (folder / "password").write_text(PASSWORD)
    gateway = web_gateway(
        tmp_path_factory.mktemp("gateway"),
        f'[bridge]\nurls = ["mqtts://localhost:{port}"]\nca = "{authority.cert}"\n'
        f'username = "bridge"\npassword_file = "{folder}/password"',
    )
    gateway.cloud = cloud.start()
    yield gateway.start()
    gateway.kill()
    cloud.kill()


def wait_for_refused(gateway, total):
    eventually(lambda: gateway.api.get("refused")["total"] == total)


def is_refused_before_it_expires(gateway):
    """Publishes a short-lived message. If the uplink is slow to start, it expires unsent and leaves nothing."""
    gateway.api.post("publish", topic=f"{SITE}/door/count", payload="short-lived", expiry_s=2)
    eventually(lambda: gateway.api.get("uplink")["waiting"] == 0)
    return gateway.api.get("refused")["total"] == 1


def test_refused_messages_are_paged_searched_and_acted_on_exactly_as_shown(refusing, visit):
    eventually(lambda: is_refused_before_it_expires(refusing))
    with Paho(refusing.url) as device:
        for number in range(120):
            device.publish(f"{SITE}/m{number}/telemetry", b"{}", 1)
    wait_for_refused(refusing, 121)
    page = visit(refusing, "uplink?page=3")
    refused = card(page, "Refused")
    rows = refused.get_by_role("listitem")
    expect(rows).to_have_count(21)
    expect(refused.locator(".chip")).to_have_text(["count1", "telemetry120"])

    refused.get_by_role("searchbox").fill("/M11")
    expect(rows).to_have_count(11)
    button(refused, "Discard all").dblclick(delay=60)
    expect(page.get_by_role("dialog")).to_contain_text(re.compile("Discard 11 messages.*11 telemetry"))
    report(refusing, "m11", "alarm", {"seq": 1})
    wait_for_refused(refusing, 122)
    button(page.get_by_role("dialog"), "Discard").click()
    expect(refused).to_contain_text("11 messages discarded.")
    expect(rows).to_contain_text(["m11/alarm"])

    add_user(refusing.cloud, "bridge")
    refused.get_by_role("searchbox").fill("")
    expect(rows.first).to_contain_text("short-lived")
    eventually(lambda: refusing.api.get("refused", limit=1)["messages"][0]["ago_s"] > 2)
    expect(rows.first).to_contain_text("ago")
    button(rows.first, "Retry").dblclick(delay=150)
    expect(refused).to_contain_text("1 message had expired")
    assert refusing.api.get("refused")["total"] == 110
    button(refused, "Retry all").dblclick(delay=150)
    expect(refused).to_contain_text(re.compile("110 messages queued again.*No message is set aside"))
