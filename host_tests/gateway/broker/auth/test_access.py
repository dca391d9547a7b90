"""Who may log in, and what each may then do."""

import pytest

from host_tests.support.gateway.rig import SECRET, SITE, Rig, accounts_of, will_of
from wakepost_gateway.mqtt import properties as props
from wakepost_gateway.mqtt.packets import Connect

USERS = {"admin": (["#", "$SYS/#"], ["#"]), "viewer": ([f"{SITE}/+/telemetry", "news/#"], ["notes/+"])}
UPWARD = ["alarm", "reply", "count", "status", "state", "telemetry", "diagnostics"]


@pytest.fixture
def rig():
    return Rig(accounts=accounts_of("sensor", "neighbour", **USERS))


def test_a_listener_needs_credentials_unless_it_is_anonymous(rig, version):
    assert rig.connect("a", version, anonymous=False).close_reason == 0x87
    assert rig.connect("a", version, anonymous=True).connack.reason == 0


@pytest.mark.parametrize("name", ["sensor", "admin"])
@pytest.mark.parametrize("password", [b"wrong", b"", None, SECRET + b" "])
def test_a_wrong_password_is_refused_before_and_after_a_good_login(rig, version, name, password):
    for _ in range(2):
        assert rig.log_in(name, password=password, version=version).close_reason == 0x86
        assert rig.log_in(name, version=version).connack.reason == 0


def test_an_unknown_name_is_refused_like_a_wrong_password(rig):
    assert rig.log_in("unknown").close_reason == 0x86


def test_on_an_anonymous_listener_a_known_name_still_needs_its_password(rig):
    assert rig.connect("a", username="admin", password=b"wrong").close_reason == 0x86
    assert rig.connect("a", username="unknown", password=b"any").connack.reason == 0


def test_a_users_password_is_checked_asynchronously_and_a_devices_secret_at_once(rig):
    rig.machine.check_password = lambda hashed, password, done: None
    assert rig.log_in("admin").connack is None
    assert rig.log_in("sensor").connack.reason == 0


@pytest.mark.parametrize(("name", "reason"), [("sensor", 0), ("unknown", 0x87)])
def test_a_certificate_logs_in_the_account_that_it_names(rig, name, reason):
    client = rig.open(anonymous=False, certified_name=name)
    client.send(Connect(name))
    assert client.take()[0].reason == reason


def test_a_certificate_gives_only_its_own_accounts_rights(rig):
    client = rig.open(anonymous=False, certified_name="sensor")
    client.send(Connect("sensor", username="admin"))
    assert client.subscribe("#") == 0x87


def test_a_device_must_use_its_name_as_client_identifier(rig):
    assert rig.log_in("sensor", "neighbour").close_reason == 0x85
    nameless = rig.connect("", username="sensor", password=SECRET)
    assert nameless.connack.properties.text(props.ASSIGNED_CLIENT_IDENTIFIER) == "sensor"


def test_a_device_may_publish_its_upward_types_and_subscribe_to_its_downward_ones(rig):
    device = rig.log_in("sensor")
    assert all(device.publish(f"{SITE}/sensor/{kind}").reason < 0x80 for kind in UPWARD)
    assert all(device.subscribe(f"{SITE}/sensor/{kind}") == 1 for kind in ("config", "command"))


@pytest.mark.parametrize(
    "topic",
    [
        f"{SITE}/{rest}"
        for rest in ("neighbour/state", "sensor/config", "sensor/command", "sensor/state/x", "sensor")
    ]
    + ["other/site/sensor/state", "anything"],
)
def test_a_device_may_not_publish_or_set_a_will_on_any_other_topic(rig, topic):
    subscriber, device = rig.subscriber("#"), rig.log_in("sensor")
    for qos in (0, 1, 2):
        ack = device.publish(topic, qos=qos, retain=True)
        assert qos == 0 or (ack.reason == 0x87 and "upward" in ack.detail)
    assert rig.log_in("sensor", will=will_of(topic)).close_reason == 0x87
    assert not device.closed
    assert subscriber.payloads() == rig.subscriber("#").payloads() == []


@pytest.mark.parametrize("share", ["", "$share/group/"])
@pytest.mark.parametrize(
    "rest", ["neighbour/config", "+/config", "sensor/+", "sensor/#", "sensor/state", "#"]
)
def test_a_device_may_subscribe_to_nothing_else(rig, share, rest):
    device = rig.log_in("sensor")
    assert device.subscribe(f"{share}{SITE}/{rest}") == 0x87
    assert device.subscribe(f"{share}$SYS/#") == 0x87


def test_a_custom_message_type_extends_what_a_device_may_do():
    types = f'[types.photo]\n[types.update]\nway = "down"\ntopic = "{SITE}/+/update/#"'
    device = Rig(types, accounts_of("sensor")).log_in("sensor")
    assert device.publish(f"{SITE}/sensor/photo").reason < 0x80
    assert device.subscribe(f"{SITE}/sensor/update/#") == 1
    assert device.subscribe(f"{SITE}/+/update/#") == 0x87


def test_a_user_may_publish_within_its_write_filters_whoever_used_the_topic_last(rig):
    admin, viewer = rig.log_in("admin"), rig.log_in("viewer")
    for topic, reason in [("notes/a", 0x10), ("notes/a/b", 0x87), ("news/today", 0x87)]:
        admin.publish(topic)
        assert viewer.publish(topic).reason == reason
    assert admin.publish("$SYS/broker/uptime").reason == 0x87


@pytest.mark.parametrize("clean_start", [False, True])
@pytest.mark.parametrize("restart", [False, True])
def test_nobody_can_take_over_another_identitys_session(rig, clean_start, restart):
    rig.log_in("admin", "desk", expiry_s=60).subscribe("secrets")
    rig.publish("secrets")
    if restart:
        rig.crash()
    assert rig.log_in("viewer", "desk", clean_start=clean_start).close_reason == 0x87
    assert rig.connect("desk", clean_start=clean_start).close_reason == 0x87
    assert rig.log_in("admin", "desk", expiry_s=60).payloads() == [b"x"]


def test_a_devices_identifier_is_reserved_before_it_ever_connects(rig):
    assert rig.log_in("admin", "sensor").close_reason == rig.connect("sensor").close_reason == 0x87


def test_a_new_device_discards_another_logins_session_under_its_name(rig):
    rig.subscriber("#", 1, "newcomer", expiry_s=60)
    rig.publish("secrets")
    rig.set_accounts(accounts_of("newcomer"))
    device = rig.log_in("newcomer", expiry_s=60)
    assert (device.connack.reason, device.connack.session_present, device.payloads()) == (0, False, [])


@pytest.mark.parametrize("name", ["sensor", "admin"])
def test_removal_disconnects_and_ends_the_session_without_a_will(rig, name):
    all_accounts, subscriber = rig.accounts, rig.subscriber("#")
    client = rig.log_in(name, expiry_s=60, will=will_of(f"{SITE}/sensor/status"))
    rig.set_accounts(accounts_of())
    assert client.close_reason == 0x98
    assert rig.log_in(name).close_reason == 0x86
    assert subscriber.payloads() == []
    rig.set_accounts(all_accounts)
    assert not rig.log_in(name, expiry_s=60).connack.session_present


def test_a_change_to_one_account_leaves_the_others_connected(rig):
    clients = [rig.log_in("sensor"), rig.log_in("admin"), rig.connect("anonymous")]
    rig.set_accounts(accounts_of("sensor", admin=USERS["admin"]))
    assert not any(client.closed for client in clients)


@pytest.mark.parametrize("while_stopped", [False, True])
def test_narrowed_rights_stop_the_messages_that_they_no_longer_cover(rig, while_stopped):
    client = rig.log_in("admin", expiry_s=60)
    for topic_filter in ("secrets", "$share/group/secrets", "news"):
        client.subscribe(topic_filter)
    rig.accounts = accounts_of(admin=(["news"], []))
    rig.crash() if while_stopped else rig.set_accounts(rig.accounts)
    rig.publish("secrets", b"secret")
    rig.publish("news", b"news")
    assert rig.log_in("admin", expiry_s=60).payloads() == [b"news"]


def test_a_delayed_will_is_authorized_again_when_it_is_published(rig):
    subscriber = rig.subscriber("#")
    rig.log_in("admin", expiry_s=60, will=will_of("doors/open", delay_s=10)).drop()
    rig.set_accounts(accounts_of(admin=([], [])))
    rig.wait(11)
    assert subscriber.payloads() == []


def test_a_user_removed_during_its_password_check_is_refused(rig):
    checks = []
    rig.machine.check_password = lambda hashed, password, done: checks.append(done)
    client = rig.log_in("admin")
    rig.set_accounts(accounts_of())
    checks[0](True)
    rig.settle()
    assert client.close_reason == 0x86


@pytest.mark.parametrize("logged_in_before", [False, True])
def test_after_ten_failed_logins_even_the_right_password_is_refused_for_a_minute(rig, logged_in_before):
    if logged_in_before:
        rig.log_in("admin").disconnect()
        rig.wait(100)
    refusals = [rig.log_in("admin", password=b"guess %d" % number).close_reason for number in range(12)]
    assert refusals == [0x86] * 10 + [0x9F] * 2
    assert rig.log_in("admin").close_reason == 0x9F
    rig.wait(61)
    assert rig.log_in("admin").connack.reason == 0


def test_failed_logins_lock_out_no_other_address_and_no_device(rig):
    for name in ["admin", "sensor"] * 12:
        rig.log_in(name, password=b"guess")
    elsewhere = rig.open(anonymous=False, address="127.0.0.2")
    elsewhere.send(Connect("desk", username="admin", password=SECRET))
    assert elsewhere.take()[0].reason == rig.log_in("sensor").connack.reason == 0


def test_no_password_reaches_the_log(rig):
    rig.log_in("admin", password=b"hunter2")
    assert "hunter2" not in rig.logged("refusal")[0].text


def test_simultaneous_logins_as_one_user_share_one_password_check(rig):
    checks = []
    rig.machine.check_password = lambda hashed, password, done: checks.append(done)
    clients = [rig.log_in("admin", f"program {number}") for number in range(100)]
    (done,) = checks
    done(True)
    rig.settle()
    assert [client.take()[0].reason for client in clients] == [0] * 100
