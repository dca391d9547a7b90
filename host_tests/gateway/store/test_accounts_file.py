"""Damage to `accounts.json` neither stops the gateway nor lets anybody in."""

import json
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest

from host_tests.support.gateway.raw_client import connect_packet
from host_tests.support.gateway.rig import Rig, accounts_of
from host_tests.support.programs.processes import eventually, free_port, gateway_server
from wakepost_gateway.mqtt import packets, reasons
from wakepost_gateway.store.accounts import UnreadableAccounts
from wakepost_gateway.store.accounts_file import AccountsFile

ACCOUNTS = accounts_of("shed", ayse=(["home/a"], []))


@pytest.fixture
def file(tmp_path):
    file = AccountsFile(tmp_path / "data/accounts.json")
    file.write(ACCOUNTS)
    return file


def test_no_flipped_bit_or_cut_changes_the_accounts(file):
    intact = file.path.read_bytes()
    for at in range(len(intact)):
        for damaged in intact[:at], intact[:at] + bytes([intact[at] ^ 1 << at % 8]) + intact[at + 1 :]:
            file.path.write_bytes(damaged)
            assert file.read() == ACCOUNTS


def test_a_start_mends_the_file_from_its_copy_and_says_so(file):
    intact = file.path.read_bytes()
    file.path.write_bytes(intact.replace(b"home/a", b"home/#"))
    accounts, damage = file.load()
    assert (accounts, file.path.read_bytes()) == (ACCOUNTS, intact) and "was damaged" in damage
    assert file.load() == (ACCOUNTS, "")


def test_a_file_without_a_checksum_is_taken_as_it_is(file):
    fields = json.loads(file.path.read_bytes())
    del fields["checksum"], fields["devices"]["shed"]
    file.path.write_text(json.dumps(fields))
    assert file.load()[0].devices == {}
    file.path.unlink()
    assert file.read().devices == {}


def test_unreadable_accounts_refuse_every_login_and_keep_the_sessions():
    rig = Rig(accounts=ACCOUNTS)
    user = rig.log_in("ayse", expiry_s=600)
    user.subscribe("home/a")
    user.disconnect()
    rig.publish("home/a")
    rig.accounts = UnreadableAccounts()
    rig.crash()
    assert rig.log_in("ayse", expiry_s=600).close_reason and rig.connect("ayse", expiry_s=600).close_reason
    rig.set_accounts(ACCOUNTS)
    assert rig.log_in("ayse", expiry_s=600).payloads() == [b"x"]


def test_unreadable_accounts_do_not_widen_the_rights_of_a_stored_anonymous_session():
    url = "mqtt://127.0.0.1:1883"
    rig = Rig(f'[[listeners]]\nurl = "{url}"\nanonymous = {{read = ["public/#"], write = ["public/#"]}}')

    def resume():
        client = rig.open(listener=url)
        client.send(connect_packet("visitor", 600))
        return client

    resume().disconnect()
    rig.accounts = UnreadableAccounts()
    rig.crash()
    visitor = resume()
    assert visitor.take(packets.CONNACK)[0].session_present
    assert visitor.subscribe("private/a") == visitor.publish("private/a").reason == reasons.NOT_AUTHORIZED
    assert visitor.subscribe("public/a") == 1


def test_with_both_files_damaged_the_gateway_starts_and_the_dashboard_stays_locked(file, tmp_path):
    for path in file.path, file.copy:
        path.write_bytes(bytes(100))
    url = f"http://127.0.0.1:{free_port()}"
    gateway = gateway_server(tmp_path, f'[web]\nurl = "{url}"').start()
    try:
        eventually(lambda: "dashboard on" in gateway.log)
        assert "alert: Nobody can log in" in gateway.log
        with pytest.raises(HTTPError, match="401"):
            urlopen(f"{url}/api/status")
    finally:
        gateway.kill()
