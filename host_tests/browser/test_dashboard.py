"""The dashboard in a real browser, against a real gateway."""

import re
from urllib.parse import quote

import pytest
from playwright.sync_api import expect

from host_tests.support.gateway.web import MARKUP, PASSWORD, SITE, STATE, add_user, report
from host_tests.support.programs.browser import PHONE, button, card
from host_tests.support.programs.paho import Paho
from host_tests.support.programs.processes import eventually


def test_the_fleet_view_updates_and_can_be_searched_and_sorted_by_keyboard(live, visit):
    page = visit(live, "fleet")
    names, first = page.locator("td.name"), page.locator("tbody tr", has_text="sensor-1")
    expect(first).to_contain_text(re.compile(r"(Asleep|Awake).*temperature.*°C.*\d\sV"))
    page.keyboard.press("/")
    page.keyboard.type("sensor")
    button(page, "Device").press("Enter")
    expect(names).to_have_text(["sensor-1", "sensor-2", "sensor-3"])
    page.keyboard.press("Enter")
    expect(names).to_have_text(["sensor-3", "sensor-2", "sensor-1"])
    page.reload()
    expect(names).to_have_text(["sensor-3", "sensor-2", "sensor-1"])

    page.get_by_role("link", name="sensor-2", exact=True).focus()
    page.wait_for_event("response", lambda response: "/api/devices" in response.url)
    page.wait_for_event("response", lambda response: "/api/status" in response.url)
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", level=1)).to_have_text("sensor-2")


def test_a_second_press_on_a_heading_reverses_the_order_before_the_first_is_answered(live, visit):
    page = visit(live, "fleet?search=sensor")
    button(page, "Device").evaluate("button => { button.click(); button.click(); }")
    expect(page.locator("td.name")).to_have_text(["sensor-3", "sensor-2", "sensor-1"])


def test_a_device_shows_charts_and_answers_a_command(live, visit):
    page = visit(live, "device?name=sensor-1")
    expect(page.get_by_role("img", name=re.compile(r"temperature: \d+ readings"))).to_be_visible()
    commands = card(page, "Commands")
    commands.get_by_role("combobox", name="Command").select_option("set")
    button(commands, "Send").click()
    expect(commands.get_by_role("listitem")).to_contain_text(
        re.compile(r'answered.*"result":\{"relay":true\}')
    )
    expect(card(page, "State")).to_contain_text('{"relay":true}')


def test_a_threshold_set_on_the_page_raises_an_alarm_that_goes_to_the_top(live, visit):
    page = visit(live, "device?name=sensor-3")
    settings = card(page, "Settings")
    settings.get_by_label("temperature above").fill("-50")
    settings.get_by_label("temperature below").fill("10")
    button(settings, "Save").click()
    expect(settings).to_contain_text("must be less than temperature.above")
    settings.get_by_label("temperature below").fill("")
    button(settings, "Save").click()
    expect(card(page, "Health")).to_contain_text("sensor-3: temperature high")
    page.get_by_role("navigation").get_by_role("link", name="Fleet").click()
    expect(page.locator("tbody tr").first).to_contain_text(re.compile("sensor-3.*temperature high"))
    live.api.post("config", device="sensor-3", changes={"thresholds": None})
    expect(page.locator("tbody")).not_to_contain_text("temperature high")


def test_a_delay_a_change_and_a_calibration_set_on_the_page_reach_the_device(live, visit):
    settings = card(visit(live, "device?name=sensor-2"), "Settings")
    for key, text in {"above": "900", "for": "1.5", "change": "0.5", "scale": "1.01", "offset": "-2"}.items():
        settings.get_by_label(f"humidity {key}").fill(text)
    button(settings, "Save").click()
    rule = {"above": 900, "for": 90, "change": 0.5, "scale": 1.01, "offset": -2}
    eventually(
        lambda: live.api.get("device", name="sensor-2")["state"].get("thresholds", {}).get("humidity") == rule
    )
    expect(settings.get_by_label("humidity for")).to_have_value("1.5")


def test_the_uplink_shows_refusals_and_an_outage(live, visit):
    page = visit(live, "uplink")
    refused = card(page, "Refused").get_by_role("listitem")
    for total in (1, 2):
        report(live, "meter", "count", {"seq": total, "note": MARKUP})
    expect(refused).to_contain_text([MARKUP, MARKUP])
    button(refused.first, "Discard").click()
    button(page.get_by_role("dialog"), "Discard").click()
    expect(refused).to_have_count(1)

    live.cloud.stop()
    expect(card(page, "Health")).to_contain_text("The uplink is down")
    expect(page.get_by_role("row", name="telemetry").get_by_role("cell").nth(1)).to_have_text(
        re.compile(r"\d")
    )
    add_user(live.cloud, "bridge")
    live.cloud.start()
    expect(page.locator(".link")).to_contain_text(re.compile("Connected.*Last failure"))
    button(refused, "Retry").click()
    expect(page.get_by_role("row", name="count").get_by_role("cell").nth(3)).to_have_text("1")
    expect(refused).to_have_count(0)


def test_a_spent_budget_says_what_still_flows_what_waits_and_until_when(live, start_web, visit, tmp_path):
    bridge = f'urls = ["{live.cloud.url}"]\nclient_id = "thrifty"\nusername = "bridge"\nbudget = "1 kB"'
    (tmp_path / "password").write_text(PASSWORD)
    gateway = start_web(f'[bridge]\n{bridge}\npassword_file = "{tmp_path}/password"\nstatus = false')
    report(gateway, "meter", "alarm", {"seq": 1, "note": "x" * 1000})
    eventually(lambda: gateway.api.get("uplink")["budget_spent"])
    report(gateway, "meter", "telemetry", {"seq": 2})
    link = visit(gateway, "uplink").locator(".link")
    expect(link).to_contain_text(re.compile(r"Over budget.*Alarms.*still go.*waits until.*Held: 1 message"))


def test_topics_can_be_browsed_subscribed_to_published_and_cleared(live, visit):
    page = visit(live, "topics")
    tree, subscribe, publish = page.locator(".tree"), card(page, "Subscribe"), card(page, "Publish")
    tree.get_by_role("button", name=re.compile("^sensor-1")).click()
    tree.get_by_role("button", name=re.compile("^status.*online.*QoS")).last.wait_for()
    button(subscribe, "Subscribe").click()
    expect(subscribe).to_contain_text(f"{SITE}/sensor-2/telemetry")

    publish.get_by_label("Topic").fill(f"{SITE}/{MARKUP}")
    publish.get_by_label("Payload").fill(f"</code>{MARKUP}")
    publish.get_by_label("Retain").check()
    button(publish, "Publish").click()
    expect(subscribe).to_contain_text(f"</code>{MARKUP}")
    tree.get_by_role("button", name=MARKUP).click()
    expect(card(page, "Message")).to_contain_text(f"{SITE}/{MARKUP}Clear</code>{MARKUP}")
    assert page.locator("main img").count() == 0

    button(card(page, "Message"), "Clear").click()
    button(page.get_by_role("dialog"), "Clear").click()
    expect(tree).not_to_contain_text(MARKUP)


def test_the_open_branches_of_the_topic_tree_survive_a_visit_to_another_view(live, visit):
    page = visit(live, "topics")
    branch = page.locator(".tree").get_by_role("button", name=re.compile("^sensor-1"))
    branch.click()
    expect(branch).to_have_attribute("aria-expanded", "true")
    page.get_by_role("navigation").get_by_role("link", name="Events").click()
    page.get_by_role("heading", name="Events").wait_for()
    page.go_back()
    expect(branch).to_have_attribute("aria-expanded", "true")


def test_a_binary_message_is_found_by_filter_with_its_properties(live, visit):
    with Paho(live.url) as camera:
        camera.publish("camera/still", b"\xff\xd8\0", 2, True, MessageExpiryInterval=7200, ContentType=MARKUP)
    page = visit(live, "topics")
    page.get_by_role("searchbox").fill("camera/+")
    page.keyboard.press("Enter")
    page.get_by_role("button", name="camera/still").click()
    expect(card(page, "Message")).to_contain_text(
        re.compile(rf"ff d8 00.*QoS2.*expiresin .*{re.escape(MARKUP)}")
    )


def test_events_say_why_a_client_was_refused(live, visit):
    with Paho(live.url, MARKUP) as client:
        client.publish("$SYS/forged")
    page = visit(live, "fleet")
    card(page, "Health").get_by_role("link", name="in the last 5 minutes").first.click()
    event = page.locator(".events li", has_text=MARKUP).first
    expect(event).to_contain_text(
        re.compile(r"refusal.*0x87 not authorized.*\$SYS.*login does not allow this")
    )


@pytest.mark.parametrize("options", [{}, PHONE], ids=["desktop", "phone"])
def test_html_in_a_devices_name_and_state_is_shown_as_text_and_fits_the_screen(live, visit, options):
    name = f"{MARKUP}?&{'w' * 80}"
    hostile_state = {
        "sensors": {MARKUP: MARKUP, "__proto__": ""},
        "errors": {MARKUP: MARKUP},
        "alarms": {MARKUP: MARKUP},
    }
    report(
        live,
        name,
        "state",
        STATE | hostile_state | {"firmware": MARKUP, "commands": [MARKUP], "sample_s": {"a": 1}},
    )
    report(live, name, "telemetry", {MARKUP: 1, "__proto__": 2, "constructor": 3})
    page = visit(live, "fleet", **options)
    for view, ready in [
        ("fleet", f"td.name:has-text('{name}')"),
        (f"device?name={quote(name)}", ".plot"),
        ("topics", f".tree :text('{name}')"),
        ("uplink", ".meter"),
        ("events", "h1:text-is('Events')"),
    ]:
        page.goto(f"{live.web_url}/#/{view}")
        page.locator(ready).first.wait_for(state="attached")
        expect(page.locator("body")).to_contain_text(MARKUP)
        assert page.locator(".page img").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth"), view
    live.api.delete("device", name=name)


def test_the_page_asks_for_a_login_and_says_when_the_gateway_is_gone(start_web, visit):
    gateway = start_web()
    add_user(gateway, "admin")
    page = visit(gateway, "fleet")
    page.get_by_label("Name").fill("admin")
    for password, answer in [("wrong", "password is wrong"), (PASSWORD, "No devices yet")]:
        page.get_by_label("Password").fill(password)
        page.keyboard.press("Enter")
        expect(page.get_by_text(answer)).to_be_visible()
    gateway.stop()
    expect(card(page, "Health")).to_contain_text("The gateway does not answer")
    gateway.start()
    expect(button(page, "Log in")).to_be_visible()


def test_a_page_from_another_site_cannot_publish(live, start_web, browser):
    with browser.new_context(bypass_csp=True) as context:
        page = context.new_page()
        page.goto(f"{start_web().web_url}/healthz")
        with page.expect_request(f"{live.web_url}/api/publish"):
            page.evaluate(
                """url => {
                    const body = JSON.stringify({topic: "forged", payload: "x", retain: true});
                    const typed = {method: "POST", body, headers: {"Content-Type": "application/json"}};
                    return Promise.allSettled([fetch(url, typed), fetch(url, {...typed, mode: "no-cors"})]);
                }""",
                f"{live.web_url}/api/publish",
            )
    assert live.api.get("retained", filter="forged")["total"] == 0
