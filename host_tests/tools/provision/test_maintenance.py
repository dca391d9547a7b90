"""Backup, restore, renewal and systemd."""

import os
import signal
import socket
import ssl
import subprocess
from concurrent.futures import ThreadPoolExecutor
from zipfile import ZipFile

import pytest

from host_tests.support.programs.processes import eventually, program
from host_tests.support.programs.site import contents, run, run_failing
from wakepost_gateway.config.schema import load_config
from wakepost_gateway.store.accounts import Device, digest
from wakepost_gateway.store.folder import DataFolder
from wakepost_tools.provision.renewal import renew


def served_certificate(site, name="localhost"):
    context = ssl.create_default_context(cafile=site.ca)
    with context.wrap_socket(
        socket.create_connection(("127.0.0.1", site.tls_port)), server_hostname=name
    ) as tls:
        return tls.getpeercert()["serialNumber"]


def test_a_backup_made_under_traffic_restores_the_site_on_another_machine(site, tmp_path):
    site.start()
    with site.admin(expiry_s=3600) as reader:
        reader.subscribe("queue")
    run("user", "add", "writer", "--write", "#", "--password-file", "-", stdin="long enough")
    with site.login("writer", "long enough") as writer, ThreadPoolExecutor() as pool:
        for sent in range(20):
            writer.publish("queue", str(sent))
        backup = pool.submit(run, "backup", tmp_path / "site.zip")
        while not backup.done():
            writer.publish("queue", str(sent := sent + 1))
        backup.result()
    site.kill()

    run("restore", tmp_path / "site.zip", "-c", tmp_path / "new/wakepost.toml")
    assert contents(tmp_path / "new/certs") == contents(site.folder / "certs")
    assert not [
        path for path in [tmp_path / "site.zip", *tmp_path.glob("new/**/*")] if path.stat().st_mode & 0o077
    ]
    password, site.folder = (site.folder / "admin.password").read_text().strip(), tmp_path / "new"
    with site.start().login("admin", password, expiry_s=3600) as reader:
        assert reader.payloads(20) == [str(number).encode() for number in range(20)]


def test_restoring_needs_a_stopped_gateway_and_keeps_what_it_replaces(site):
    site.start()
    run("backup", "old.zip")
    run("device", "add", "shed")
    with site.admin() as admin:
        admin.publish("later", retain=True)
    assert "Stop it" in run_failing("restore", "old.zip")
    site.kill()
    run("restore", "old.zip", "--accounts")
    assert "shed" not in run("device", "list")
    assert "shed" in next(site.folder.glob("data/accounts.json.before-*")).read_text()
    assert any(b"later" in path.read_bytes() for path in site.folder.glob("data/wakepost.db.before-*"))
    with site.start().admin() as admin:
        admin.subscribe("later")
        admin.publish("later", b"first")
        assert admin.payloads() == [b"first"]


def test_restoring_an_old_backup_keeps_todays_accounts_and_certificate(site):
    site.start()
    run("device", "add", "stolen")
    with site.admin() as admin:
        admin.publish("acme/izmir/stolen/state", b"{}")
    run("backup", "old.zip")
    run("device", "remove", "stolen")
    run("device", "add", "newer")
    run("renew", "--host", "gateway.example")
    site.stop()
    assert "Today's devices and users stay" in run("restore", "old.zip")
    site.start()
    assert run("device", "list") == "newer\n"
    assert [each["name"] for each in site.api.get("devices")["devices"]] == ["newer"]
    assert served_certificate(site, "gateway.example")


def test_restoring_over_a_gateway_that_was_set_up_afresh_brings_back_the_accounts(site):
    run("device", "add", "shed")
    run("backup", "old.zip")
    run("init", "-c", "new/wakepost.toml")
    run("restore", "old.zip", "-c", "new/wakepost.toml")
    assert run("device", "list", "-c", "new/wakepost.toml") == "shed\n"
    assert contents(site.folder / "certs").items() <= contents(site.folder / "new/certs").items()


@pytest.mark.parametrize("target", ["media/usb", "usb/", "usb/site.zip"])
def test_a_backup_to_a_drive_that_is_not_there_is_not_made_somewhere_else(site, target):
    before = sorted(site.folder.iterdir())
    assert "There is no folder" in run_failing("backup", target)
    assert sorted(site.folder.iterdir()) == before


@pytest.mark.parametrize("damage", ["cut short", "flipped", "stray path"])
def test_a_bad_backup_changes_nothing(site, damage):
    run("backup", backup := site.folder.parent / "site.zip")
    run("device", "add", "shed")
    data = bytearray(backup.read_bytes())
    if damage == "stray path":
        with ZipFile(backup, "a") as archive:
            archive.writestr("files/../stray", "")
    else:
        # Within a file's contents, since nothing checks some bytes of its header.
        with ZipFile(backup) as archive:
            largest = max(archive.infolist(), key=lambda each: each.compress_size)
        data[largest.header_offset + largest.compress_size // 2] ^= 0xFF
        backup.write_bytes(data if damage == "flipped" else data[:-100])
    before = contents(site.folder.parent)
    assert "Nothing was changed" in run_failing("restore", backup)
    assert {**contents(site.folder.parent), "workdir/data/lock": b""} == {**before, "workdir/data/lock": b""}


def test_a_renewed_certificate_is_served_at_once_under_the_same_authority(site):
    site.start()
    authority, serial = site.ca.read_bytes(), served_certificate(site)
    run("renew", "--host", "gateway.example")
    assert served_certificate(site) == served_certificate(site, "gateway.example") != serial
    assert site.ca.read_bytes() == authority


def test_a_certificate_from_elsewhere_is_not_renewed(site):
    run("init", "-c", "other/wakepost.toml", "--site", "acme/izmir")
    site.ca.write_bytes((site.folder / "other/certs/ca.pem").read_bytes())
    assert "Renew yours where you got it" in run_failing("renew")


def test_under_systemd_it_reports_ready_feeds_the_watchdog_and_reloads_on_sighup(site, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("notify")
        systemd.settimeout(30)
        for variable, value in [
            ("NOTIFY_SOCKET", "notify"),
            ("WATCHDOG_USEC", "600000"),
            ("JOURNAL_STREAM", "1"),
        ]:
            monkeypatch.setenv(variable, value)
        site.start()
        assert [systemd.recv(99) for _ in range(3)] == [b"READY=1", b"WATCHDOG=1", b"WATCHDOG=1"]
        reading = ThreadPoolExecutor().submit(lambda: list(iter(lambda: systemd.recv(99), b"STOPPING=1")))

        serial, config = served_certificate(site), load_config(site.config)
        renew(config, [])
        with DataFolder(config.data_dir).edit_accounts() as accounts:
            accounts.devices["shed"] = Device(digest(b"secret"))
        os.kill(site.process.pid, signal.SIGHUP)
        eventually(lambda: "reloaded" in site.log)
        assert served_certificate(site) != serial
        with site.login("shed", "secret") as shed:
            assert shed.reason == 0

        (site.folder / "certs/server.pem").write_text("half written")
        os.kill(site.process.pid, signal.SIGHUP)
        eventually(lambda: "<3>alert: the reload failed" in site.log)
        assert served_certificate(site)
        assert site.stop() == 0
        reading.result()


def test_the_unit_passes_systemds_own_checks_even_from_an_awkward_folder(workdir):
    analyze = program("systemd-analyze")
    config = workdir / "my 100% $HOME" / "wakepost.toml"
    run("init", "-c", config)
    run("systemd", "-c", config)
    verified = subprocess.run([analyze, "verify", "./wakepost.service"], capture_output=True, text=True)
    assert (verified.returncode, "wakepost.service" in verified.stderr) == (0, False), verified.stderr
    exposure = [analyze, "security", "--offline=true", "--threshold=30", "./wakepost.service"]
    assert subprocess.run(exposure, capture_output=True).returncode == 0
    assert f'--config "{workdir}/my 100%% $$HOME/wakepost.toml"' in (workdir / "wakepost.service").read_text()
