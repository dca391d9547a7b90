"""The dashboard with many devices: selecting them, sending to them all, and following their updates."""

from playwright.sync_api import expect

from host_tests.support.board.micropython import micropython
from host_tests.support.gateway.web import STATE, report, request
from host_tests.support.programs.site import run, workdir  # noqa: F401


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


def test_the_updates_view_shows_who_runs_what_and_can_only_cancel(visit, start_web, workdir):  # noqa: F811
    gateway = start_web()
    options = ["--wifi", "home", "--host", "127.0.0.1", "-c", gateway.config]
    run("flash", "shed", *options, "--output", "shed")
    micropython("-m", "wakepost_node.hw.unix", workdir / "shed")
    report(gateway, "old", "state", STATE)
    run("update", "shed", "--interval", "1h", "-c", gateway.config)
    for path in ("/api/rollouts", "/api/rollouts/revert"):
        assert request(gateway, "POST", path, {"number": 1}).status in (404, 405)

    page = visit(gateway, "updates", viewport={"width": 390, "height": 800})
    assert page.locator(".rollouts .changes").bounding_box()["width"] > 300
    expect(page.get_by_role("region", name="Builds")).to_contain_text(
        gateway.api.get("device", name="shed")["build"]
    )
    expect(page.locator(".figure a")).to_have_text(["1", "0", "1"])
    page.locator(".figure a").first.click()
    expect(page.locator("td.trouble")).to_have_text(["update: waiting"])
    page.go_back()
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_role("dialog").get_by_role("button")).to_have_text(["Keep it", "Withdraw it"])
    page.get_by_role("button", name="Withdraw it").click()
    expect(page.locator(".rollouts")).to_contain_text("1 cancelled")
