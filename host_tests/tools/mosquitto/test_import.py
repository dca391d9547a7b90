"""`wakepost import`, on files that real Mosquitto runs with."""

import hashlib
import json
import ssl
import subprocess
from base64 import b64encode
from contextlib import suppress

import pytest
from argon2 import PasswordHasher
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.serialization import Encoding

from host_tests.support.programs.paho import Paho
from host_tests.support.programs.processes import eventually, free_port, program
from host_tests.support.programs.site import contents, run, run_failing
from wakepost_gateway.config.urls import parse_url
from wakepost_gateway.errors import UserError
from wakepost_gateway.net.passwords import verify_password
from wakepost_gateway.store.folder import DataFolder
from wakepost_tools.mosquitto.retained import Source, collect
from wakepost_tools.provision import certificates

OPEN = "LISTEN\nallow_anonymous true\n"
SECURED = "LISTEN\npassword_file passwords\nacl_file acl\n"


def users():
    return {each.pop("name"): each for each in json.loads(run("user", "list", "--json"))}


def admits(url, name=None, password=None, **options):
    with (
        suppress(ssl.SSLError, ConnectionResetError),
        Paho(url, username=name, password=password, **options) as client,
    ):
        return client.reason == 0
    return False


def issue(folder, name, issuer=None, is_authority=False):
    """Writes NAME.pem and NAME.key. Its subject is `name`, and it is valid for localhost."""
    key = certificates._new_key(folder / f"{name}.key")
    builder = (
        certificates._builder(certificates._name(name), key, certificates.NO_EXPIRY, is_authority)
        .issuer_name(certificates._name(issuer or name))
        .add_extension(x509.BasicConstraints(is_authority, None), critical=True)
        .add_extension(x509.SubjectAlternativeName([x509.DNSName("localhost")]), critical=False)
    )
    signer = certificates._read_key(folder / f"{issuer or name}.key")
    builder = builder.add_extension(
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False
    )
    (folder / f"{name}.pem").write_bytes(builder.sign(signer, hashes.SHA256()).public_bytes(Encoding.PEM))
    return folder / f"{name}.pem", folder / f"{name}.key"


def test_no_password_changes_whichever_version_hashed_it(migration):
    migration.write("LISTEN\npassword_file passwords")
    migration.add_password("old", "şifre", "-H", "sha512")
    migration.add_password("usual", "şifre")
    # Mosquitto 2.1 writes longer salts, and can write argon2id with these parameters.
    salt, secret = bytes(range(64)), "şifre".encode()
    encoded = [b64encode(each).decode() for each in (salt, hashlib.pbkdf2_hmac("sha512", secret, salt, 1000))]
    with (migration.old / "passwords").open("a") as file:
        file.write(f"new:$7$1000${encoded[0]}${encoded[1]}\nplain:hunter2\n")
        file.write(f"newest:{PasswordHasher(1, 47_104, 1, 64, 64).hash(secret)}\n")
    output = migration.run_import()
    assert "passwords, line 4: this is not NAME:HASH" in output and "hunter2" not in output
    imported = DataFolder(migration.new / "data").read_accounts().users
    assert imported.keys() == {"old", "usual", "new", "newest", "admin"}
    for name in ("old", "usual", "new", "newest"):
        hashed = imported[name].password_hash
        assert verify_password(hashed, secret) and not verify_password(hashed, b"sifre")


def test_files_work_as_people_save_them(migration):
    (migration.old / "conf d").mkdir()
    migration.conf.write_bytes(b"\xef\xbb\xbf# Gew\xe4chshaus\r\n\r\n  # note\r\ninclude_dir\tconf d \r\n")
    (migration.old / "conf d/b.conf").write_bytes(
        b"acl_file /mosquitto/config/my acl\r\npassword_file passwords"
    )
    (migration.old / "conf d/A.conf").write_text("listener\t1999 127.0.0.1 # local\n\tprotocol websockets\n")
    (migration.old / "conf d/c.conf.old").write_text("allow_anonymous true\n")
    (migration.old / "my acl").write_bytes(
        b"user\tliving room \r\n topic\tread  living room/#\t\r\ntopic write\r\n"
    )
    migration.add_password("living room", "x")
    assert "is not on this machine" in migration.run_import()
    assert migration.config["listeners"] == [
        {"name": "listener-1", "url": "ws://127.0.0.1:1999", "origins": []}
    ]
    assert users()["living room"] == {"read": ["living room/#", "write"], "write": ["write"], "patterns": {}}


def test_retained_messages_come_along_and_the_site_avoids_their_topics(migration):
    migration.write(SECURED + "max_queued_messages 10", acl="user all\ntopic #\nuser b\ntopic wakepost-2/x\n")
    migration.add_password("all", "p@ss")
    migration.start_mosquitto()
    with Paho(migration.url, username="all", password="p@ss") as client:
        for number in range(1500):
            client.client.publish(f"t/{number}", bytes(300), 0, True)
        client.publish(
            "wakepost/lamp/command", b"\0\xff", 2, True, ContentType="raw", MessageExpiryInterval=600
        )
    assert "0x87" in run_failing(
        "import", migration.conf, "--retained-from", migration.url.replace("//", "//all:no@")
    )
    assert contents(migration.new) == {}
    assert "messages: 1501" in migration.run_import(
        "--retained-from", migration.url.replace("//", "//all:p%40ss@")
    )
    assert migration.config["site"] == "wakepost-3"
    migration.start_gateway()
    with Paho(migration.url, username="all", password="p@ss") as client:
        client.subscribe("#", 2)
        by_topic = {each.topic: each for each in client.receive(1501)}
    kept = by_topic["wakepost/lamp/command"]
    assert (kept.payload, kept.qos, kept.retain, kept.properties.ContentType) == (b"\0\xff", 2, True, "raw")
    assert 500 < kept.properties.MessageExpiryInterval <= 600 and by_topic["t/7"].qos == 0


def test_retained_messages_that_overflow_mosquittos_queue_never_go_missing_unnoticed(migration):
    migration.write(OPEN + "max_queued_messages 5")
    migration.start_mosquitto()
    with Paho(migration.url) as client:
        for number in range(600):
            client.client.publish(f"t/{number}", bytes(20_000), 0, True)
        client.publish("end")
    try:
        assert len(collect(Source(parse_url(migration.url), None, None, None), ["#"]).retained) == 600
    except UserError as error:
        assert "max_queued_messages 0" in str(error)


def test_each_listener_admits_whom_it_did_before(migration):
    ports = [free_port() for _ in range(3)]
    root, _ = issue(migration.old, "root", is_authority=True)
    middle, _ = issue(migration.old, "middle", "root", True)
    issue(migration.old, "server", "middle")
    (migration.old / "chain.pem").write_bytes(middle.read_bytes() + root.read_bytes())
    ann, stranger = issue(migration.old, "ann", "root"), issue(migration.old, "stranger", "root")
    tls = "cafile chain.pem\ncertfile server.pem\nkeyfile server.key\nrequire_certificate true\n"
    migration.write(
        f"per_listener_settings true\nlistener {ports[0]} 127.0.0.1\n{tls}use_identity_as_username true\nacl_file acl\n"
        f"listener {ports[1]} 127.0.0.1\n{tls}password_file passwords\nacl_file acl\n"
        f"listener {ports[2]} 127.0.0.1\nallow_anonymous true\nLISTEN\npassword_file local\ninclude_dir more",
        acl="user ann\ntopic a/#\npattern write of/%u\n",
    )
    (migration.old / "more").mkdir()
    (migration.old / "more/late.conf").write_text("allow_anonymous true\n")
    migration.add_password("ann", "secret")
    migration.add_password("bo", "secret", file="local")
    by_name, with_password = (f"mqtts://localhost:{port}" for port in ports[:2])

    def observe():
        seen = [
            admits(url, *login, ca=root, certificate=certificate)
            for url in (by_name, with_password)
            for certificate in (ann, stranger, (None, None))
            for login in [(), ("ann", "secret"), ("bo", "secret")]
        ]
        for url in (f"mqtt://127.0.0.1:{ports[2]}", migration.url):
            seen += [admits(url, *login) for login in [(), ("ann", "secret"), ("bo", "secret"), ("bo", "no")]]
        for certificate in (ann, stranger):
            with Paho(by_name, ca=root, certificate=certificate) as client:
                seen += [client.publish(topic) for topic in ("a/1", "of/ann", "of/stranger")]
        return seen

    migration.start_mosquitto()
    expected = observe()
    assert "late.conf, line 1: allow_anonymous comes before any listener" in migration.run_import()
    migration.start_gateway()
    assert observe() == expected


def test_a_guests_stored_session_keeps_its_rights_over_a_restart(migration):
    migration.write(OPEN + "acl_file acl", acl="user feed\ntopic write #\npattern read for/%u\n")
    migration.run_import()
    migration.start_gateway()
    with Paho(migration.url, "desk", username="some one", expiry_s=60) as guest:
        guest.subscribe("#")
    migration.start_gateway()
    with Paho(migration.url, username="feed") as feed:
        for topic in ("for/other", "for/some one"):
            feed.publish(topic)
    with Paho(migration.url, "desk", username="some one", expiry_s=60) as guest:
        assert guest.receive()[0].topic == "for/some one"


@pytest.mark.parametrize(
    "setting", ["mount_point a/", "plugin /lib/mosquitto_dynamic_security.so", "crlfile crl"]
)
def test_a_listener_whose_restriction_cannot_be_kept_is_left_off(migration, setting):
    migration.write(f"{OPEN}password_file passwords\n{setting}\nlog_dest syslog")
    migration.add_password("ann", "secret")
    output = migration.run_import()
    assert f"line 5: {setting.split()[0]} cannot be carried over" in output and "line 6: log_dest" in output
    assert "listeners" not in migration.config and users()["ann"]["listeners"] == ["listener-1"]


def test_the_file_plugins_of_mosquitto_2_1_apply_to_the_listeners_that_use_them(migration):
    migration.write(
        "plugin_load staff /lib/mosquitto_password_file.so\nplugin_opt_password_file passwords\n"
        "listener 1998\nplugin_use staff\nlistener 1999\nlistener_allow_anonymous true\n"
        "global_plugin /lib/mosquitto_acl_file.so\nplugin_opt_acl_file acl",
        acl="topic read news\nuser ann\ntopic write news\n",
    )
    migration.add_password("ann", "secret")
    assert "ann has another password or other rights" in migration.run_import()
    assert users()["ann"] == {"read": [], "write": ["news"], "patterns": {}, "listeners": ["listener-1"]}
    first, second = migration.config["listeners"]
    assert "anonymous" not in first and (second["anonymous"]["read"], second["guests"]) == (["news"], False)


def test_the_bridge_carries_the_same_topics_under_the_same_names(migration, start_mosquitto):
    remote = start_mosquitto()
    migration.write(
        f"{OPEN}connection up\naddress 127.0.0.1:{remote.port}\nremote_username pi\nremote_password two words\n"
        'topic sensors/# out 1 "" izmir/\ntopic +/set in 1 lamps/ izmir/lamps/\ntopic chat both 0\n'
    )
    assert "line 10: the bridge carries a topic one way only" in migration.run_import()
    assert (migration.new / "cloud.password").read_text() == "two words\n"
    with Paho(remote.url) as far:
        far.subscribe("#", noLocal=True)
        migration.start_gateway()
        with Paho(migration.url) as near:
            near.subscribe("lamps/#")
            for topic in ("private", "sensors/shed"):
                near.publish(topic)
            assert far.receive()[0].topic == "izmir/sensors/shed"
            eventually(lambda: far.publish("izmir/lamps/hall/set") == 0 and near.messages)
            assert near.receive()[0].topic == "lamps/hall/set"


@pytest.mark.parametrize(
    ("settings", "acl", "message"),
    [
        (
            "LISTEN\nacl_fle acl",
            "",
            "line 3: this is not a setting of Mosquitto 1.6 to 2.1. Did you mean acl_file?",
        ),
        ("LISTEN\nacl_file missing", "", "line 3: there is no missing"),
        ("listener http", "", "line 2: listener needs a whole number"),
        ("LISTEN\nallow_anonymous yes", "", "line 3: allow_anonymous must be true or false"),
        ("LISTEN\ncertfile acl\nkeyfile acl", "", "line 3: this certificate"),
        ("acl_file acl\nper_listener_settings true", "", "line 3: per_listener_settings must come before"),
        ("topic # out", "", "line 2: topic belongs to a bridge"),
        ("LISTEN\nacl_file acl", "topic reed a", "acl, line 1: the access must be"),
        ("LISTEN\nacl_file acl", "\ntopic deny a/# # secret", "acl, line 2: in 'a/# # secret'"),
        ("LISTEN\nacl_file acl", "usr ann\ntopic #", "acl, line 1: a line of an ACL file must start with"),
        ("LISTEN\nmax_packet_size 5", "", "maximum_packet_size"),
    ],
)
def test_a_bad_file_is_explained_and_changes_nothing(migration, settings, acl, message):
    migration.write(settings, acl=acl)
    assert message in run_failing("import", migration.conf)
    assert list(migration.new.iterdir()) == []


@pytest.mark.parametrize("name", ["wakepost.toml", "import-notes.txt"])
def test_it_overwrites_nothing(migration, name):
    migration.write(OPEN)
    (migration.new / name).write_text("mine")
    assert "already exists" in run_failing("import", migration.conf)
    assert contents(migration.new) == {name: b"mine"}


def test_retained_messages_go_back_as_the_manual_says(migration, start_mosquitto):
    migration.write(OPEN)
    migration.run_import()
    migration.start_gateway()
    with Paho(migration.url) as client:
        client.publish("lamp/state", b"on", retain=True)
    bridge = f"connection back\naddress 127.0.0.1:{migration.port}\ntopic # in 1\n"
    bridge += "notifications false\ncleansession true"
    command = [program("mosquitto_sub"), "-h", "127.0.0.1", "-p", str(start_mosquitto(bridge).port)]
    command += ["-t", "lamp/state", "-C", "1", "-F", "%r %p", "-W", "5"]
    eventually(lambda: subprocess.run(command, capture_output=True).stdout == b"1 on\n")
