"""`wakepost device` and `wakepost user`."""

import errno
import json
import os
import subprocess
import tomllib
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from argon2 import PasswordHasher

from host_tests.support.programs.processes import WAKEPOST
from host_tests.support.programs.site import run, run_failing
from wakepost_gateway.config.schema import load_config
from wakepost_tools.provision.accounts import read_accounts

BAD_LOGIN, NOT_AUTHORISED = 0x86, 0x87


def add_device(name, *options):
    return tomllib.loads(run("device", "add", name, "-o", "-", *options))["secret"]


def test_a_device_is_added_replaced_and_removed_on_a_running_gateway(site):
    site.start()
    first = add_device("shed")
    with site.login("shed", first) as shed:
        assert shed.publish("acme/izmir/shed/state", retain=True) < 0x80
        second = add_device("shed", "--replace")
        shed.wait_until(lambda: shed.disconnect_reason)
    with site.login("shed", first) as old, site.login("shed", second) as new:
        assert (old.reason, new.reason) == (BAD_LOGIN, 0)
        run("device", "remove", "shed")
        new.wait_until(lambda: new.disconnect_reason)
    assert json.loads(run("device", "list", "--json")) == []
    assert first not in site.log and second not in site.log


def test_many_devices_are_added_at_once_or_none_is(site):
    run("device", "add", "a-1", "a-2", "--group", "north", "-g", "cold", "-o", "keys")
    assert "already a device called a-2" in run_failing("device", "add", "a-3", "a-2", "-o", "keys")
    assert "name 'a 4' must be" in run_failing("device", "add", "a-3", "a 4", "-o", "keys")
    files = {path.name: tomllib.loads(path.read_text()) for path in (site.folder / "keys").iterdir()}
    assert files.keys() == {"a-1.provisioning.toml", "a-2.provisioning.toml"}
    assert run("group", "add", "south", "a-*") == "south has 2 devices.\n"  # The gateway is stopped.
    site.start()
    for each in files.values():
        with site.login(each["name"], each["secret"]) as device:
            run("group", "remove", "north", each["name"])
            assert device.publish(f"acme/izmir/{each['name']}/state") < 0x80
    assert json.loads(run("status", "a-1", "--json"))["groups"] == ["cold", "south"]


def test_a_user_has_the_rights_given_and_is_disconnected_on_removal(site):
    site.start()
    run("user", "add", "grafana", "--password-file", "-", stdin="long enough\n")
    with site.login("grafana", "long enough") as user:
        assert user.subscribe("acme/izmir/+/telemetry") == 1
        assert user.publish("acme/izmir/shed/command") == NOT_AUTHORISED
        run("user", "remove", "grafana")
        user.wait_until(lambda: user.disconnect_reason)


def test_a_login_that_a_device_cannot_change_can_be_had_with_patterns_and_denials(site):
    add = ["user", "add", "DVES USER", "--write", "tele/%c/#", "--deny", "+/+/key", "--password-file", "-"]
    assert "--fixed" in run_failing(*add, stdin="long enough")
    assert "--fixed" in run_failing("user", "add", "plug", "--password-file", "-", stdin="1234")
    assert "except +/+/key" in run(*add, "--fixed", stdin="1234")
    with site.start().login("DVES USER", "1234") as plug:
        reasons = [
            plug.publish(f"tele/{rest}") for rest in ("DVES USER/state", "DVES USER/key", "other/state")
        ]
    assert reasons == [0x10, NOT_AUTHORISED, NOT_AUTHORISED]


@pytest.mark.parametrize(
    "lines", ["ada:$6$c2FsdA==$aGFzaA==", "# Ours\r\nada:$7$101$c2$aG\r\nbo:$argon2id$v=19$m"]
)
def test_a_mosquitto_password_file_is_not_taken_for_a_password(site, lines):
    assert "wakepost import" in run_failing("user", "add", "ada", "--password-file", "-", stdin=lines)


def test_a_piped_password_is_read_as_its_file_would_be(site):
    add = ["user", "add", "ada", "--password-file", "-"]
    assert "Standard input is not UTF-8" in run_failing(*add, stdin="long enough".encode("utf-16"))
    assert "Standard input must hold the password alone" in run_failing(*add, stdin="ada\nlong enough\n")
    run(*add, stdin="long enough\r\n".encode("utf-8-sig"))
    stored = read_accounts(load_config(site.config)).users["ada"].password_hash
    assert PasswordHasher().verify(stored, "long enough")


def test_the_dashboard_stays_locked_once_the_last_user_is_removed(site):
    site.start()
    assert "stays locked" in run("user", "remove", "admin")
    for _ in "before a restart", "after it":
        with pytest.raises(HTTPError, match="401") as refused:
            urlopen(f"{load_config(site.config).web.url}/api/status")
        refused.value.close()
        site.stop()
        site.start()


@pytest.mark.parametrize("running", [True, False])
def test_a_removed_devices_messages_wait_for_the_cloud_until_they_are_purged(site, running):
    site.config.write_text(f'{site.config.read_text()}\n[bridge]\nurls = ["mqtt://127.0.0.1:1"]\n')
    site.start()
    with site.admin() as admin:
        for name in ["greedy"] * 30 + ["shed"]:
            admin.publish(f"acme/izmir/{name}/telemetry", bytes(1000))
    assert "device remove greedy --purge" in run("device", "remove", "greedy")
    assert site.api.get("status")["uplink"]["waiting"] == 31
    if not running:
        site.stop()
    run("device", "remove", "greedy", "--purge")
    if not running:
        site.start()
    assert site.api.get("status")["uplink"]["waiting"] == 1
    assert "There is no device" in run_failing("device", "remove", "greedy", "--purge")


def test_a_new_password_keeps_a_users_rights(site):
    run("user", "add", "admin", "--replace", "--password-file", "-", stdin="long enough\n")
    assert json.loads(run("user", "list", "--json")) == [
        {"name": "admin", "read": ["#", "$SYS/#"], "write": ["#"]}
    ]


def test_the_provisioning_file_is_private_and_the_gateway_keeps_only_a_hash(site):
    run("device", "add", "shed")
    file = site.folder / "shed.provisioning.toml"
    assert file.stat().st_mode & 0o777 == 0o600
    assert tomllib.loads(file.read_text())["secret"] not in (site.folder / "data/accounts.json").read_text()
    assert run("device", "list") == "shed\n"


def test_a_device_whose_file_cannot_be_written_is_not_added(site):
    assert "Cannot write" in run_failing("device", "add", "shed", "-o", "wakepost.toml/shed.toml")
    assert "already exists" in run_failing("device", "add", "shed", "-o", "wakepost.toml")
    assert json.loads(run("device", "list", "--json")) == []


def test_a_device_whose_secret_is_written_to_a_closed_pipe_is_not_added(site):
    reading, writing = os.pipe()
    os.close(reading)
    result = subprocess.run(
        [*WAKEPOST, "device", "add", "shed", "-o", "-"], stdout=writing, stderr=subprocess.PIPE
    )
    os.close(writing)
    assert (result.returncode, result.stderr) == (1, b"")
    assert json.loads(run("device", "list", "--json")) == []


def test_a_data_folder_that_cannot_be_written_is_named(site, monkeypatch):
    def disk_full(_):  # Root would ignore a permission.
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", disk_full)
    assert "data/accounts.copy: No space left on device" in run_failing("user", "remove", "admin")
    assert "admin" in run("user", "list")


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("device add shed", "There is already a device called shed"),
        ("device add admin --replace", "admin is the name of a user"),
        ("device add ../up", "must be 1 to 64 letters"),
        ("device add barn --host elsewhere.example", "Run `wakepost renew --host elsewhere.example` first"),
        ("device remove shad", "Did you mean shed?"),
        ("user add shed --password-file -", "shed is the name of a device"),
        ("user add ada --read a/#/b --password-file -", "'a/#/b' is not a topic filter"),
        ("user add ayşe", "must be 1 to 64 letters"),
        ("user add admin", "There is already a user called admin"),
        ("user add ada", "Use --password-file"),
        ("user remove amdin", "Did you mean admin?"),
    ],
)
def test_an_error_names_its_cause_and_changes_nothing(site, command, message):
    add_device("shed")
    before = (site.folder / "data/accounts.json").read_bytes()
    assert message in run_failing(*command.split(), stdin="long enough\n")
    assert (site.folder / "data/accounts.json").read_bytes() == before


def test_under_sudo_it_leaves_no_file_that_the_gateway_cannot_read(site, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: site.folder.stat().st_uid + 1)
    assert "belongs to another user" in run_failing("device", "add", "shed")
