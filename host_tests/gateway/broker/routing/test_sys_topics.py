"""The counters that the broker publishes under `$SYS/broker/`."""


def sys_values(client):
    return {
        each.topic.removeprefix("$SYS/broker/"): each.message.payload.decode() for each in client.receive()
    }


def test_sys_topics_are_retained_under_mosquittos_names(rig):
    rig.subscriber("t", 1, "away", expiry_s=600).disconnect()
    rig.publish("t", b"12345")
    rig.wait(100)
    client = rig.subscriber("$SYS/#")
    assert all(each.retain for each in client.inbox)
    assert sys_values(client).items() >= {
        ("clients/connected", "1"),
        ("clients/disconnected", "1"),
        ("clients/total", "2"),
        ("publish/messages/received", "1"),
        ("publish/bytes/received", "5"),
        ("publish/messages/dropped", "0"),
        ("uptime", "100 seconds"),
    }


def test_sys_topics_are_published_again_when_they_change(rig):
    client = rig.subscriber("$SYS/broker/clients/+")
    client.receive()
    rig.wait(30)
    assert sys_values(client) == {}
    rig.connect("another")
    rig.wait(10)
    assert sys_values(client) == {"clients/connected": "2", "clients/maximum": "2", "clients/total": "2"}


def test_sys_topics_cause_no_writes_to_disk(rig):
    rig.subscriber("$SYS/#")
    rig.wait(600)
    assert rig.commits == []
