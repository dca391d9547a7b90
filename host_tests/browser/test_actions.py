"""On the page, an action happens once, a confirmation covers what it showed, and the note says what happened."""

import json
import re

from playwright.sync_api import expect

from host_tests.support.gateway.web import PASSWORD, SITE, STATE, add_user, report
from host_tests.support.programs.browser import PHONE, button, card
from host_tests.support.programs.paho import Paho
from host_tests.support.programs.processes import eventually

FIRMWARE = STATE | {"sample_s": 900, "diagnostics": False, "config_version": 2}


def retain(gateway, topic, payload="x"):
    gateway.api.post("publish", topic=topic, payload=payload, retain=True)


def log_in(page, name):
    page.get_by_label("Name").fill(name)
    page.get_by_label("Password").fill(PASSWORD)
    page.keyboard.press("Enter")


def test_a_command_is_queued_once_despite_a_double_click_or_a_lost_answer_and_can_be_withdrawn(
    module_web, visit
):
    report(module_web, "pump", "state", STATE)
    page = visit(module_web, "device?name=pump")
    commands = card(page, "Commands")
    button(commands, "Send").dblclick(delay=60)
    expect(commands).to_contain_text("Queued.")

    page.route("**/api/commands?", lambda route: (route.fetch(), route.abort()), times=1)
    commands.get_by_role("combobox", name="Command").select_option("reboot")
    button(commands, "Send").click()
    expect(commands).to_contain_text("may or may not have happened")
    button(commands, "Send").click()
    expect(commands).to_contain_text("not queued again")
    expect(commands.get_by_role("listitem")).to_contain_text(["reboot", "read"])
    assert len(module_web.api.get("commands", device="pump")["commands"]) == 2

    page.clock.install()
    button(commands, "Withdraw").first.dblclick(delay=60)
    expect(commands).to_contain_text("Withdrawn.")
    expect(commands.locator(".tag")).to_have_text(["cancelled", "queued"])
    page.clock.fast_forward(11_000)
    assert "Withdrawn." not in commands.inner_text()


def test_a_command_that_fails_on_the_device_is_shown_as_failed(module_web, visit):
    report(module_web, "fan", "state", STATE)
    sent = module_web.api.post("commands", device="fan", command="set")
    with Paho(module_web.url) as device:
        reply = b'{"error":"no output","ok":false}'
        device.publish(f"{SITE}/fan/reply", reply, 1, CorrelationData=bytes.fromhex(sent["id"]))
    expect(card(visit(module_web, "device?name=fan"), "Commands").locator(".tag.critical")).to_have_text(
        "failed"
    )


def test_the_settings_that_are_shown_are_those_that_are_saved(module_web, visit):
    thresholds = {"humidity": {"offset": 2}}
    report(
        module_web,
        "cellar",
        "state",
        FIRMWARE | {"errors": {"config": "unknown key"}, "thresholds": thresholds},
    )
    retain(module_web, f"{SITE}/cellar/config", json.dumps({"interval_s": 60, "colour": "red"}))
    settings = card(visit(module_web, "device?name=cellar"), "Settings")
    interval = settings.get_by_role("spinbutton", name="Report every")
    expect(settings).to_contain_text("refused its last config")
    expect(interval).to_have_value("15")
    interval.fill("")
    button(settings, "Save").click()
    assert interval.evaluate("input => input.validity.valueMissing")

    interval.fill("20")
    settings.get_by_label("humidity offset").fill("")
    button(settings, "Save").dblclick(delay=60)
    expect(settings).to_contain_text(re.compile("not on the device yet.*Saved"))
    expect(settings.locator(".pending")).to_have_count(2)
    saved = module_web.api.get("device", name="cellar")["config"]
    assert saved == {"diagnostics": False, "interval_s": 1200, "thresholds": {"humidity": {"offset": 0}}}


def test_what_is_typed_while_a_save_is_under_way_is_still_there_to_be_saved(module_web, visit):
    report(module_web, "attic", "state", FIRMWARE)
    settings = card(visit(module_web, "device?name=attic"), "Settings")
    interval = settings.get_by_role("spinbutton", name="Report every")
    interval.fill("20")
    interval.evaluate("input => { input.form.requestSubmit(); input.value = 30; }")
    expect(settings).to_contain_text("Saved")
    button(settings, "Save").click()
    eventually(lambda: module_web.api.get("device", name="attic")["config"]["interval_s"] == 1800)


def test_a_search_is_live_and_clearing_it_spares_what_arrived_after_the_question(module_web, visit):
    retain(module_web, "meters/m4321/total")
    page = visit(module_web, "topics", **PHONE)
    page.get_by_role("searchbox").fill("M4321")
    expect(page.locator(".leaf .level")).to_have_text(["meters/m4321/total"])
    retain(module_web, "meters/m4321/unit")
    expect(page.locator(".leaf")).to_have_count(2)
    button(page, "Clear all").dblclick(delay=60)
    expect(page.get_by_role("dialog")).to_contain_text(re.compile("Clear 2 retained.*total.*unit"))
    retain(module_web, "meters/m4321/alarm")
    button(page.get_by_role("dialog"), "Clear").click()
    expect(page.locator("main")).to_contain_text("Cleared 2 retained messages. Kept 1")
    expect(page.locator(".leaf .level")).to_have_text(["meters/m4321/alarm"])


def test_the_page_of_the_fleet_and_the_open_branches_are_kept(module_web, visit):
    with Paho(module_web.url) as client:
        for number in range(130):
            client.publish(f"{SITE}/row-{number}/status", b'{"online":true}', 1, True)
    page = visit(module_web, "fleet?search=row&sort=name")
    # Each press counts, though none has been answered yet, but the last finds no further page.
    button(page, "Next").evaluate("button => { button.click(); button.click(); button.click(); }")
    expect(page.locator(".pager")).to_contain_text(re.compile("^101"))
    for go_back in page.go_back, page.locator("a.back").click:
        page.get_by_role("link", name="row-129").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("row-129")
        go_back()
        expect(page.locator(".pager")).to_contain_text(re.compile("^101.130"))

    page.get_by_role("link", name="Topics").click()
    page.get_by_role("button", name=re.compile("^row-0")).click()
    page.reload()
    expect(page.get_by_role("button", name=re.compile("^row-0"))).to_have_attribute("aria-expanded", "true")


def test_a_limited_user_is_offered_only_what_is_allowed_and_can_log_out_offline(start_web, visit):
    gateway = start_web()
    report(gateway, "shed", "state", STATE)
    report(gateway, "vault", "state", STATE | {"alarms": {"humidity": "high"}})
    add_user(gateway, "tenant", read=[f"{SITE}/shed/#"], write=[])
    page = visit(gateway, "device?name=shed")
    log_in(page, "tenant")
    expect(card(page, "Health")).to_contain_text(re.compile("Limited view.*only a part"))
    expect(card(page, "Commands")).to_contain_text("may not send")
    expect(page.get_by_role("button", name=re.compile("Send|Save"))).to_have_count(0)
    expect(page.get_by_role("link", name="Uplink")).to_have_count(0)
    page.get_by_role("link", name="Topics").click()
    expect(page.locator(".tree")).to_contain_text("shed")
    expect(page.get_by_role("button", name=re.compile("Clear|Publish"))).to_have_count(0)

    page.route("**/api/**", lambda route: route.abort())
    button(page, "Log out").click()
    expect(button(page, "Log in")).to_be_visible()
    page.unroute("**/api/**")
    page.reload()
    expect(button(page, "Log in")).to_be_visible()
