"""The Fleet view selects devices by group and pattern, and sends to them all."""

from playwright.sync_api import expect

from host_tests.support.gateway.web import STATE, report
from host_tests.support.programs.site import run


def test_a_setting_and_a_command_go_to_the_devices_of_a_group_that_match_a_pattern(visit, start_web):
    gateway = start_web()
    for name in ("freezer-1", "freezer-2", "freezer-3", "shed"):
        report(gateway, name, "state", STATE)
    run("group", "add", "north", "freezer-[12]", "shed", "-c", gateway.config)
    page = visit(gateway, "fleet")
    page.get_by_label("Group", exact=True).select_option("north")
    page.get_by_label("Search devices").fill("f*-?")
    expect(page.locator("td.name a")).to_have_text(["freezer-1", "freezer-2"])

    page.get_by_text("Send a setting or a command to these 2 devices").click()
    page.locator("select[name=key]").select_option("above")
    page.get_by_label("Field").fill("temperature")
    page.get_by_label("Value").fill("-12")
    page.get_by_label("Command").fill("read")
    for number, button in enumerate(["Set for all", "Send to all"]):
        page.get_by_role("button", name=button).click()
        page.get_by_role("dialog").get_by_role("button", name="Send").click()
        expect(page.locator(".fleet-actions .outcome").nth(number)).to_have_text("Queued for 2 devices.")
    devices = gateway.api.get("devices", sort="name")["devices"]
    assert [(each["config_waits"], each["commands_queued"]) for each in devices] == [(True, 1)] * 2 + [
        (False, 0)
    ] * 2
    assert gateway.api.get("device", name="freezer-2")["config"] == {
        "thresholds": {"temperature": {"above": -12}}
    }
