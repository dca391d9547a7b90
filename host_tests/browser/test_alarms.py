"""The Alarms view, and what the Device view says of an alarm or of silence."""

from playwright.sync_api import expect

from host_tests.support.gateway.web import MARKUP, STATE, report

ALARM = {"seq": 1, "field": "temperature", "level": "high", "value": 31.4, "limit": 30}


def test_acknowledging_covers_only_the_alarms_that_were_shown_and_keeps_the_note(visit, start_web):
    gateway = start_web()
    for name in ("shed", "barn"):
        report(gateway, name, "alarm", ALARM)
    page = visit(gateway, "alarms")
    page.get_by_role("button", name="Acknowledge 2").click()
    report(gateway, "attic", "alarm", ALARM)
    page.get_by_label("Note").fill(MARKUP)
    page.locator("dialog").get_by_role("button", name="Acknowledge").click()
    expect(page.locator(".alarms q")).to_have_text([MARKUP, MARKUP])
    assert [each["device"] for each in gateway.api.get("alarms", only="unacknowledged")["alarms"]] == [
        "attic"
    ]


def test_a_device_says_what_is_wrong_since_when_and_what_was_wrong_before(visit, start_web):
    gateway = start_web()
    report(gateway, "shed", "state", STATE)
    for seq, level in enumerate(["high", "ok", "high"]):
        report(gateway, "shed", "alarm", ALARM | {"seq": seq, "level": level})
    report(gateway, "shed", "status", {"online": False})
    page = visit(gateway, "device?name=shed")
    rows = page.get_by_role("region", name="Alarms").locator("li")
    expect(rows).to_contain_text(["Nothing has been heard since", "31.4 °C, limit 30 °CSince", "ended"])
    expect(page.locator("main")).not_to_contain_text("Nothing has gone wrong")
