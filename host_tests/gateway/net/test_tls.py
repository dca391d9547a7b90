"""The TLS listener that `wakepost init` sets up: pre-shared keys, RSA beside EC, and the limit on handshakes."""

import socket
import ssl
import subprocess
import time
from contextlib import ExitStack, suppress

import pytest

from host_tests.support.gateway.raw_client import RawClient
from host_tests.support.programs.processes import eventually, program
from host_tests.support.programs.site import run
from wakepost_gateway.config.reader import read_toml
from wakepost_gateway.mqtt.decoder import Decoder
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import V5, Connect, Disconnect, Message, Will
from wakepost_gateway.mqtt.properties import Properties
from wakepost_gateway.net.tls.server import HANDSHAKE_BYTES, MAX_HANDSHAKES, REFUSAL_DELAY_S
from wakepost_gateway.store.accounts import digest, pre_shared_key
from wakepost_tools.provision.provisioning import Provisioning


def add_device(site, name):
    """Returns its secret and its pre-shared key."""
    run("device", "add", name)
    secret = read_toml(site.folder / f"{name}.provisioning.toml", Provisioning).secret.encode()
    return secret, pre_shared_key(digest(secret))


def connect_with_key(site, identity, key, user=None, secret=None, will=None):
    """Returns CONNACK's reason code, or the number of the TLS alert that ended the handshake as text."""
    options = f"-quiet -tls1_2 -cipher PSK-AES128-GCM-SHA256 -psk {key.hex()} -psk_identity {identity}"
    done = subprocess.run(
        [program("openssl"), "s_client", "-connect", f"127.0.0.1:{site.tls_port}", *options.split()],
        input=encode(Connect(user or identity, True, 60, Properties(), will, user, secret))
        + encode(Disconnect(0x04)),  # With the will, if there is one.
        capture_output=True,
    )
    if done.stdout:
        (decoder := Decoder(V5)).feed(done.stdout)
        return decoder.next().reason
    return "alert " + done.stderr.decode().partition("alert number ")[2].split()[0]


def test_the_key_that_boards_hold_is_always_derived_in_the_same_way():
    assert pre_shared_key(digest(b"secret")).hex() == "37aabd6d4ea2d1df8c6fb62821e81847"


def test_a_pre_shared_key_admits_only_its_own_device_until_that_is_removed(site):
    (secret, key), (other_secret, _) = add_device(site, "shed"), add_device(site, "barn")
    site.start()
    assert connect_with_key(site, "shed", key, "shed", secret) == 0
    assert connect_with_key(site, "shed", key, None, secret) == 0
    assert connect_with_key(site, "shed", key, "shed", b"wrong") == 0x86
    assert connect_with_key(site, "shed", key) == 0x86  # What the gateway stores logs nobody in.
    assert connect_with_key(site, "shed", key, "barn", other_secret) == 0x87
    run("device", "remove", "shed")
    assert connect_with_key(site, "shed", key, "shed", secret) == "alert 20"


def test_a_device_with_its_pre_shared_key_may_leave_the_prefix_out_of_its_status_will(site):
    secret, key = add_device(site, "shed")
    site.start()
    with site.admin() as admin:
        admin.subscribe("#")
        assert connect_with_key(site, "shed", key, None, secret, Will(Message("state", b"gone"))) == 0x87
        assert connect_with_key(site, "shed", key, None, secret, Will(Message("status", b"gone"))) == 0
        (will,) = admin.receive(1)
    assert (will.topic, will.payload) == ("acme/izmir/shed/status", b"gone")


def test_wrong_keys_and_unknown_names_fail_alike_and_are_limited_without_locking_a_device_out(site):
    secret, key = add_device(site, "shed")
    site.config.write_text(site.config.read_text() + "\n[limits]\nfailed_logins = 3\n")
    site.start()
    for name in ("shed", "nobody", "admin"):
        assert connect_with_key(site, name, bytes(16)) == "alert 20"
    eventually(lambda: "no device has the PSK identity 'admin'" in site.log)
    assert "the pre-shared key of 'shed' is wrong" in site.log
    began = time.monotonic()
    assert connect_with_key(site, "fourth", key) == "alert 20"
    assert time.monotonic() - began > 0.9 * REFUSAL_DELAY_S and "fourth" not in site.log
    assert connect_with_key(site, "shed", key, "shed", secret) == 0


def negotiated_cipher(site, offered):
    context = ssl.create_default_context(cafile=site.ca)
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers(offered)
    with context.wrap_socket(
        socket.create_connection(("127.0.0.1", site.tls_port)), server_hostname="localhost"
    ) as tls:
        return tls.cipher()[0]


def test_a_client_that_knows_only_rsa_connects_and_renew_adds_rsa_to_an_older_gateway(site):
    tasmota = "ECDHE-RSA-AES128-GCM-SHA256"
    site.start()
    assert negotiated_cipher(site, tasmota) == tasmota
    assert "ECDSA" in negotiated_cipher(site, f"{tasmota}:ECDHE-ECDSA-AES128-GCM-SHA256")
    site.kill()
    for path in list(site.folder.glob("certs/server-rsa.*")):
        path.unlink()
    site.start()
    with pytest.raises(ssl.SSLError):
        negotiated_cipher(site, tasmota)
    eventually(lambda: "`wakepost renew` adds an RSA one" in site.log)
    run("renew")
    assert negotiated_cipher(site, tasmota) == tasmota


def test_the_gateway_chooses_a_curve_that_is_cheap_for_a_board(site):
    site.start()
    options = f"-connect 127.0.0.1:{site.tls_port} -tls1_2 -groups P-521:P-384:P-256 -brief"
    done = subprocess.run([program("openssl"), "s_client", *options.split()], input=b"", capture_output=True)
    assert b"Temp Key: ECDH, prime256v1" in done.stderr


def test_a_client_past_the_limit_on_handshakes_waits_for_its_turn(site):
    site.config.write_text(site.config.read_text() + '\n[limits]\nconnect_timeout = "2m"\n')
    site.start()
    with ExitStack() as stack:
        stalled = [stack.enter_context(RawClient(site.tls_port)) for _ in range(MAX_HANDSHAKES)]
        for each in stalled:
            each.socket.send(b"\x16")  # The first byte of a handshake.
        eventually(
            lambda: site.api.get("status")["memory"]["by"]["connections"] >= MAX_HANDSHAKES * HANDSHAKE_BYTES
        )
        late = ssl.create_default_context(cafile=site.ca).wrap_socket(
            socket.create_connection(("127.0.0.1", site.tls_port)),
            server_hostname="localhost",
            do_handshake_on_connect=False,
        )
        late.settimeout(0.3)
        with pytest.raises(TimeoutError):
            stack.enter_context(late).do_handshake()
        stalled[0].socket.close()
        late.settimeout(20)
        late.do_handshake()
        late.settimeout(0.1)
        with suppress(TimeoutError):
            late.recv(1)
        assert not late.session.has_ticket  # Nobody would use one.
