"""`wakepost init`."""

import socket
import ssl
from datetime import UTC, datetime

import pytest
from cryptography.x509 import DNSName
from cryptography.x509.verification import PolicyBuilder, Store

from host_tests.support.programs.paho import Paho
from host_tests.support.programs.site import contents, run, run_failing
from host_tests.support.programs.terminal import run_at_terminal
from wakepost_gateway.config.schema import load_config
from wakepost_tools.provision.certificates import hosts_of, read_certificate


def test_with_no_terminal_it_asks_nothing_and_its_defaults_are_secure(workdir):
    run("init")
    config = load_config(workdir / "wakepost.toml")
    assert "is valid" in run("gateway", "--check")
    assert (config.site, config.bridge, config.web.address.loopback) == ("wakepost", None, True)
    assert [(each.address.tls, each.address.loopback, each.anonymous) for each in config.listeners] == [
        (True, False, False),
        (False, True, False),
    ]
    assert not [path for path in workdir.rglob("*") if path.stat().st_mode & 0o077]


def test_at_a_terminal_it_asks_for_the_cloud_and_hides_the_password(workdir):
    answers = {
        "Site": "acme/izmir",
        "Cloud": "mqtts://cloud.example",
        "User": "pi",
        "Password": "open sesame",
    }
    shown = run_at_terminal(["init"], answers)
    bridge = load_config(workdir / "wakepost.toml").bridge
    assert (bridge.urls, bridge.username) == (["mqtts://cloud.example"], "pi")
    assert bridge.password_file.read_text() == "open sesame\n"
    assert "open sesame" not in shown + (workdir / "wakepost.toml").read_text()


@pytest.mark.parametrize("size", ["50 MB", "50mb", " 0.05\tGB "])
def test_a_budget_is_written_for_the_bridge(workdir, size):
    run("init", "--cloud", "mqtts://a.example", "--budget", size, "--budget-day", "17")
    bridge = load_config(workdir / "wakepost.toml").bridge
    assert (bridge.budget, bridge.budget_day) == (50_000_000, 17)


def test_a_budget_with_no_cloud_is_kept_for_later(workdir):
    assert "once you have filled in [bridge]" in run("init", "--budget", "50 MB")
    assert '# budget = "50 MB"' in (workdir / "wakepost.toml").read_text()


@pytest.mark.parametrize(("size", "cause"), [("50", "Give its unit"), ("1,5 GB", "is not a size")])
def test_a_mistaken_budget_is_explained_and_nothing_is_written(workdir, size, cause):
    assert cause in run_failing("init", "--cloud", "mqtts://a.example", "--budget", size)
    assert not list(workdir.iterdir())


def test_the_cloud_can_be_given_as_options_and_their_text_is_escaped(workdir):
    user = 'a"b\\c\n[web]'
    urls = ["--cloud", "mqtts://a.example", "--cloud", "mqtts://b.example"]
    login = ["--cloud-user", user, "--cloud-password-file", "-"]
    run("init", "--site", 'İz"mir{}', *urls, *login, stdin="pw\r\n")
    config = load_config(workdir / "wakepost.toml")
    assert (config.site, config.bridge.username, len(config.bridge.urls)) == ('İz"mir{}', user, 2)
    assert config.bridge.password_file.read_text() == "pw\n"
    assert "is valid" in run("gateway", "--check")


@pytest.mark.parametrize("name", ["wakepost.toml", "certs", "data", "admin.password"])
def test_it_overwrites_nothing(workdir, name):
    (workdir / name).write_text("mine")
    assert f"{name} already exists" in run_failing("init")
    assert contents(workdir) == {name: b"mine"}


@pytest.mark.parametrize(
    "options",
    [("--site", "a/#"), ("--cloud", "cloud.example"), ("--host", "pi:8883"), ("--cloud-user", "x")],
    ids=" ".join,
)
def test_a_bad_option_leaves_nothing_behind(workdir, options):
    run_failing("init", *options)
    assert not list(workdir.iterdir())


def test_the_certificates_suit_a_clock_that_says_2000_and_an_address_that_changes(workdir):
    run("init")
    authority, server = (read_certificate(workdir / "certs" / name) for name in ("ca.pem", "server.pem"))
    name = hosts_of(workdir / "certs/server.pem")[0]
    policy = PolicyBuilder().store(Store([authority])).time(datetime(2000, 1, 1, tzinfo=UTC))
    assert policy.build_server_verifier(DNSName(name)).verify(server, []) == [server, authority]
    assert name.endswith(".local") and authority.public_key().curve.name == "secp256r1"


def test_a_strict_client_verifies_the_gateway_and_only_the_first_login_gets_in(site):
    site.start()
    context = ssl.create_default_context(cafile=site.ca)
    context.verify_flags |= ssl.VERIFY_X509_STRICT  # The default from Python 3.13.
    with context.wrap_socket(
        socket.create_connection(("127.0.0.1", site.tls_port)), server_hostname="localhost"
    ):
        pass
    with site.admin() as admin, Paho(site.url) as anonymous:
        assert admin.reason == 0
        assert admin.subscribe("$SYS/#") == admin.subscribe("#") == 1
        assert anonymous.reason >= 0x80
