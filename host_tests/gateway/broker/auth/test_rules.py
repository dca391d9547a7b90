"""Access rules with placeholders and denials, and subscriptions that are wider than a user's rights."""

from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from host_tests.support.gateway.rig import Rig, accounts_of, will_of
from wakepost_gateway.broker.auth.rules import FEW_RULES, Permission
from wakepost_gateway.mqtt import packets
from wakepost_gateway.mqtt.topics import matches, overlaps

SHARED = "$share/group/#"


def users(**rights):
    """Give each user as the fields of its account."""
    accounts = accounts_of(**dict.fromkeys(rights, ((), ())))
    accounts.users = {name: structs.replace(accounts.users[name], **rights[name]) for name in rights}
    return accounts


def topics(client):
    return [packet.message.topic for packet in client.receive()]


def test_filters_overlap_exactly_when_some_topic_matches_both():
    def paths(levels, longest):
        return ["/".join(each) for depth in range(1, longest + 1) for each in product(levels, repeat=depth)]

    every_topic = paths(["a", "$b", "c"], 3)
    filters = [*paths(["a", "$b", "+"], 2), "#", *(f"{each}/#" for each in paths(["a", "$b", "+"], 2))]
    matched = {each: {topic for topic in every_topic if matches(each, topic)} for each in filters}
    for first, second in product(filters, repeat=2):
        assert overlaps(first, second) == bool(matched[first] & matched[second]), (first, second)


def test_placeholders_stand_for_each_clients_identifier_and_name():
    rig = Rig(accounts=users(plugs={"write": ("tele/%c/#", "of-%u/+"), "read": ("cmnd/%c/#",)}))
    lamp, fan = rig.log_in("plugs", "lamp"), rig.log_in("plugs", "fan")
    assert lamp.subscribe("#") == fan.subscribe("#") == 1
    for topic, reason in [
        ("tele/lamp/x", 0x10),
        ("of-plugs/x", 0x10),
        ("tele/fan/x", 0x87),
        ("tele/%c/x", 0x87),
    ]:
        fan.publish(topic)
        assert lamp.publish(topic).reason == reason
    rig.publish("cmnd/fan/power")
    assert (topics(lamp), topics(fan)) == ([], ["cmnd/fan/power"])


@pytest.mark.parametrize("client_id", ["+", "#", "lamp/x", "+/x", "$SYS", "%u"])
def test_a_client_identifier_cannot_widen_a_rule(client_id):
    rules = ("tele/%c/#", "tele/%c", "%c/#")
    rig = Rig(accounts=users(lamp={"read": (*rules, "news"), "write": rules}))
    client = rig.log_in("lamp", client_id)
    assert client.subscribe("#") == client.subscribe("$SYS/#") == 1
    for topic in ("tele/lamp/x", "tele/lamp", "lamp/x/y", "news"):
        assert client.publish(topic).reason == 0x87
        rig.publish(topic)
    assert topics(client) == ["news"]


@pytest.mark.parametrize("name", ["alice/x", "+", "#"])
def test_a_user_name_cannot_reach_into_the_topics_of_another(name):
    rules = ("users/%u/#", "news")
    rig = Rig(accounts=users(**{name: {"read": rules, "write": rules}}))
    client = rig.log_in(name, "desk")
    assert client.subscribe("#") == 1
    assert client.publish("users/alice/x/key").reason == 0x87
    for topic in ("users/alice/x/key", "news"):
        rig.publish(topic)
    assert topics(client) == ["news"]


@pytest.mark.parametrize("share", ["", "$share/group/"])
def test_a_wide_subscription_delivers_just_what_the_user_may_read(version, share):
    rig = Rig(accounts=users(viewer={"read": ("news/#", "+/status"), "deny": ("news/secret/#",)}))
    published = ["news", "news/today", "news/secret", "news/secret/x", "lamp/status", "lamp/key"]
    readable = ["news", "news/today", "lamp/status"]
    for topic in published:
        rig.publish(topic, retain=True)
    viewer = rig.log_in("viewer", version=version)
    assert viewer.subscribe(f"{share}#") == viewer.subscribe(f"{share}$SYS/#") == 1
    assert sorted(topics(viewer)) == ([] if share else sorted(readable))
    for topic in published:
        rig.publish(topic)
    rig.wait(11)
    assert topics(viewer) == readable
    assert viewer.subscribe(f"{share}lamp/key") >= 0x80  # It could deliver nothing.


def test_a_few_readable_retained_messages_are_found_among_very_many():
    rig = Rig(accounts=users(viewer={"read": ("t/0", "t/20999")}))
    for number in range(21_000):
        rig.broker.retained.store_in_memory(packets.Message(f"t/{number}", b"x", 0, True))
    viewer = rig.log_in("viewer")
    viewer.subscribe("#")
    assert topics(viewer) == ["t/0", "t/20999"]


def test_a_denial_also_forbids_publishing_and_wills():
    rig = Rig(accounts=users(app={"write": ("#",), "deny": ("locks/%c/#",)}))
    subscriber, app = rig.subscriber("#"), rig.log_in("app", "door", will=will_of("locks/door"))
    assert (app.publish("locks/door/open").reason, app.publish("locks/gate/open").reason) == (0x87, 0)
    app.drop()
    assert topics(subscriber) == ["locks/gate/open"]


@pytest.mark.parametrize("qos", [1, 2])
def test_a_group_gives_each_message_once_to_a_member_that_may_read_it(qos):
    rig = Rig(accounts=users(a={"read": ("a", "both")}, b={"read": ("b", "both")}))
    a, b = rig.log_in("a", expiry_s=60), rig.log_in("b", expiry_s=60)
    assert a.subscribe(SHARED, qos) == b.subscribe(SHARED, qos) == qos
    for topic in ["a", "a", "b", "neither", "both", "both", "b"]:
        rig.publish(topic, qos=qos)
    to_a, to_b = topics(a), topics(b)
    assert sorted(to_a + to_b) == ["a", "a", "b", "b", "both", "both"]
    assert "b" not in to_a and "a" not in to_b
    b.disconnect()
    for topic in ["b", "a"]:
        rig.publish(topic, qos=qos)
    assert topics(a) == ["a"]
    rig.crash()
    assert topics(rig.log_in("b", expiry_s=60)) == ["b"]


@pytest.mark.parametrize("qos", [1, 2])
@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("topic_filter", ["#", SHARED])
def test_changed_rights_apply_to_subscriptions_and_to_what_is_already_queued(topic_filter, restart, qos):
    rig = Rig(accounts=users(app={"read": ("old/%c", "kept")}))
    app = rig.log_in("app", expiry_s=60)
    app.subscribe(topic_filter, qos)
    rig.publish("old/app", qos=qos)
    app.drop()  # That message is in flight, and the next ones wait.
    for topic in ("old/app", "kept", "new/app"):
        rig.publish(topic, qos=qos)
    rig.accounts = users(app={"read": ("new/%c", "kept")})
    rig.crash() if restart else rig.set_accounts(rig.accounts)
    for topic in ("old/app", "new/app"):
        rig.publish(topic, qos=qos)
    assert topics(rig.log_in("app", expiry_s=60)) == ["kept", "new/app"]


def test_routing_does_not_consult_the_rules_for_each_message():
    rig = Rig(accounts=users(viewer={"read": ("+/status",), "deny": ("safe/#",)}))
    rig.log_in("viewer").subscribe("#")
    assert [len(rig.broker.router.route(topic).targets) for topic in ("lamp/status", "safe/status")] == [1, 0]


LEVELS = st.lists(st.sampled_from(["a", "b", "", "+", "%c", "x%u", "%%c", "$a"]), min_size=1, max_size=3)
RULES = st.lists(
    st.builds(lambda levels, end: "/".join(levels) + end, LEVELS, st.sampled_from(["", "/#"])), max_size=4
)
TOPICS = st.lists(st.sampled_from(["a", "b", "", "+", "xa", "%c", "$a"]), min_size=1, max_size=4).map(
    "/".join
)
NAMES = st.sampled_from(["a", "b", "", "a/b", "+", "$a"])


@given(RULES, RULES, st.lists(TOPICS, min_size=10, max_size=10), NAMES, NAMES)
def test_many_other_rules_change_no_verdict(allowed, denied, topics, client_id, name):
    others = [f"other/{number}" for number in range(FEW_RULES + 1)]
    few = Permission(tuple(allowed), tuple(denied))
    many = Permission((*others, *allowed), (*[f"{each}/a/a/a" for each in others], *denied))
    for topic in topics:
        assert many.covers(topic, client_id, name) == few.covers(topic, client_id, name)
