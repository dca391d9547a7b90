"""A released backup restores to a working site: configuration, certificates, accounts and database."""

import json

from host_tests.formats.released import BACKUP_PASSWORD, BACKUP_WRITTEN_AT, SITE, extract, restored_site
from host_tests.support.programs.site import run
from wakepost_gateway.mqtt import reasons


def test_a_backup_restores_the_logins_their_rights_and_the_stored_messages(workdir, tmp_path, request):
    site = restored_site(workdir, BACKUP_WRITTEN_AT + 100).start()
    request.addfinalizer(site.kill)
    with site.login("operator", BACKUP_PASSWORD, expiry_s=60) as operator:
        queued = [json.loads(payload) for payload in operator.payloads(2)]
        assert {each["seq"]: each.get("level") for each in queued} == {8: None, 9: "high"}
        operator.subscribe("notes/#")
        assert [(each.topic, each.payload) for each in operator.receive()] == [("notes/ñ", b"retained")]

    with site.login("reader", BACKUP_PASSWORD) as reader:
        assert reader.subscribe(f"{SITE}/+/telemetry") == 1
        assert reader.subscribe("notes/#") == reader.publish("notes/new") == reasons.NOT_AUTHORIZED
    with site.login("reader", "wrong") as guesser:
        assert guesser.reason == reasons.BAD_USER_NAME_OR_PASSWORD

    settings = json.loads((extract("board-flashed", tmp_path / "board") / "wakepost.json").read_text())
    with site.login("shed", settings["secret"]) as device:
        assert device.publish(f"{SITE}/shed/telemetry") < reasons.FAILURE
        assert device.publish(f"{SITE}/barn/telemetry") == reasons.NOT_AUTHORIZED


def test_the_restored_authority_can_renew_the_gateways_certificate(workdir, request):
    site = restored_site(workdir, BACKUP_WRITTEN_AT + 100)
    authority, certificate = site.ca.read_bytes(), (workdir / "certs/server.pem").read_bytes()
    run("renew")
    assert site.ca.read_bytes() == authority and (workdir / "certs/server.pem").read_bytes() != certificate
    request.addfinalizer(site.start().kill)
    with site.login("reader", BACKUP_PASSWORD) as reader:
        assert reader.reason == 0
