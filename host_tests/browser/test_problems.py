"""A stored problem is shown in the banner until it is dismissed."""

from playwright.sync_api import expect

from host_tests.support.gateway.web import web_gateway


def test_a_report_of_damage_can_be_dismissed(visit, tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/wakepost.db").write_bytes(b"")
    gateway = web_gateway(tmp_path).start()
    try:
        page = visit(gateway, "fleet")
        expect(page.locator("#health")).to_contain_text("The database was damaged")
        page.get_by_role("button", name="Dismiss").click()
        expect(page.locator("#health")).to_contain_text("All is well")
    finally:
        gateway.kill()
