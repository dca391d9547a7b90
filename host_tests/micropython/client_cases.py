"""The client against a scripted broker. Each case runs on CPython and on MicroPython."""

from host_tests.support import vectors
from wakepost_node.hw.blocking import run_to_end
from wakepost_node.mqtt import properties
from wakepost_node.mqtt.client import Client
from wakepost_node.mqtt.codec import MQTTError, Reader, encode_properties, sized, varint
from wakepost_node.mqtt.saved import restore, save

TOPIC = b"tank/level"


class ScriptedBroker:
    """A stream and a clock. `writes` collects what the client sends, and the client reads from `incoming`."""

    def __init__(self):
        self.writes, self.incoming, self.now_ms, self.max_read = [], b"", 0, 10000

    async def write(self, data, timeout_ms):
        self.writes.append(bytes(data))

    async def readinto(self, buffer, timeout_ms):
        count = min(len(buffer), len(self.incoming), self.max_read)
        buffer[:count], self.incoming = self.incoming[:count], self.incoming[count:]
        self.now_ms += 0 if count else timeout_ms
        return count


class ScriptedClient(Client):
    def __init__(self, saved=None):
        self.script, self.results = ScriptedBroker(), []
        super().__init__(b"d1", lambda: self.script.now_ms)
        if saved:
            restore(self, saved)

    def on_result(self, packet_id, reason):
        self.results.append((packet_id, reason))

    def receive(self, incoming=b"", wait_ms=0):
        """Returns the messages that came."""
        self.script.incoming += incoming
        messages = [run_to_end(self.poll(self.script, wait_ms))]
        while self.script.incoming or messages[-1]:
            messages.append(run_to_end(self.poll(self.script, wait_ms)))
        return [message for message in messages if message]

    def written(self):
        run_to_end(self.flush(self.script))
        data, self.script.writes = b"".join(self.script.writes), []
        return data


def connack(announced, present=0, reason=0):
    return b"\x20" + sized(bytes((present, reason)) + sized(encode_properties(announced)))


def connected(answer=vectors.CONNACK, saved=None, **options):
    client = ScriptedClient(saved)
    client.connect(early=False, **options)
    client.receive(answer)
    client.script.writes.clear()
    return client


def failure(action, *arguments, **options):
    try:
        action(*arguments, **options)
    except (MQTTError, OSError) as error:
        return error.args
    raise AssertionError("it did not fail")


def case_variable_byte_integers():
    for value, encoded in vectors.VARIABLE_BYTE_INTEGERS:
        assert varint(value) == encoded
        assert Reader(encoded).varint() == value


def case_connect_with_a_will_and_credentials():
    client = ScriptedClient()
    will = (b"w", b"x", 1, True, {properties.WILL_DELAY: 30})
    client.connect(True, 10, b"u", b"p", will, {properties.SESSION_EXPIRY: 10})
    assert client.written() == vectors.CONNECT


def case_lengths_count_bytes():
    client = connected()
    client.publish("a/ñ".encode(), "21°".encode(), 1)
    assert client.written() == vectors.PUBLISH_UTF8


def case_properties_go_both_ways():
    sent_properties = {
        properties.USER: [(b"k", b"v")],
        properties.CORRELATION_DATA: b"\x00\xff",
        properties.RESPONSE_TOPIC: b"r",
        properties.MESSAGE_EXPIRY: 60,
    }
    client = connected()
    client.publish(b"a", b"x", 2, True, sent_properties)
    assert client.written() == vectors.PUBLISH_PROPERTIES
    client.script.max_read = 1
    [message] = client.receive(vectors.PUBLISH_PROPERTIES)
    assert (message.topic, message.payload, message.qos, message.retain) == (b"a", b"x", 2, 1)
    assert message.properties == sent_properties


def case_subscribe_unsubscribe_ping_and_disconnect():
    client = connected()
    client.subscribe(
        b"a/#", 2 | properties.NO_LOCAL | properties.NO_RETAINED, {properties.SUBSCRIPTION_ID: 200}
    )
    assert client.written() == vectors.SUBSCRIBE
    client.receive(vectors.SUBACK_REFUSED)
    assert client.results == [(1, 0x87)]

    client = connected()
    client.unsubscribe(b"a/#")
    assert client.written() == vectors.UNSUBSCRIBE
    client.ping()
    client.disconnect()
    client.disconnect(4)
    assert client.written() == vectors.PINGREQ + vectors.DISCONNECT + vectors.DISCONNECT_WITH_WILL


def case_every_length_of_puback_is_understood():
    for puback, reason in vectors.PUBACKS:
        client = connected()
        client.publish(b"a", b"x", 1)
        client.receive(puback)
        assert client.results == [(1, reason)] and client.idle()


def case_a_refusal_raises_unless_it_is_handled():
    client = Client(b"d1", lambda: 0)
    assert failure(client.on_result, 1, 0x97) == (0x97,)
    assert failure(connected, vectors.CONNACK_REFUSED) == (0x86, b"no")
    assert failure(connected().receive, b"\xe0\x01\x8e") == (0x8E,)


def case_the_identifier_after_65535_is_1_unless_that_is_in_use():
    client = connected()
    client.last_id = 65534
    assert [client.publish(b"a", b"x", 1) for _ in range(2)] == [65535, 1]
    client.last_id = 65534
    assert client.publish(b"a", b"x", 1) == 2


def case_an_alias_is_set_only_for_a_topic_that_repeats():
    client = connected(connack({0x22: 1}))
    client.publish(TOPIC, b"x")
    assert client.written() == b"\x30\x0e\x00\x0a" + TOPIC + b"\x00x"

    client = connected(connack({0x22: 1}))
    for topic in (TOPIC, TOPIC, b"one/too/many", b"one/too/many"):
        client.publish(topic, b"x")
    plain = b"\x30\x10\x00\x0cone/too/many\x00x"
    assert client.written() == vectors.PUBLISH_SETTING_ALIAS + vectors.PUBLISH_BY_ALIAS + plain + plain


def case_incoming_aliases_last_one_connection():
    requested = {properties.TOPIC_ALIAS_MAXIMUM: 1}
    client = connected(properties=requested)
    messages = client.receive(vectors.PUBLISH_SETTING_ALIAS + vectors.PUBLISH_BY_ALIAS)
    assert [message.topic for message in messages] == [TOPIC, TOPIC]
    client.connect(properties=requested)
    assert failure(client.receive, vectors.CONNACK + vectors.PUBLISH_BY_ALIAS) == (0x94,)
    assert failure(connected().receive, vectors.PUBLISH_SETTING_ALIAS) == (0x94,)


def case_receive_maximum_is_obeyed():
    client = connected(connack({0x21: 2}))
    for _ in range(3):
        client.publish(b"a", b"x", 1)
    assert client.written().count(b"x") == 2
    client.receive(vectors.PUBACKS[0][0])
    assert client.written().count(b"x") == 1


def case_it_falls_back_to_qos_1_and_no_retain():
    client = connected(connack({0x24: 1, 0x25: 0}))
    client.publish(b"a", b"x", 2, True)
    assert client.written()[0] == 0x32
    client.receive(vectors.PUBACKS[0][0])
    assert client.results == [(1, 0)]


def case_a_will_that_is_refused_gets_a_lower_qos_and_loses_its_retain_flag():
    client = ScriptedClient()
    flags = []
    for reason in (0x9B, 0x9A, 0x88):
        client.connect(will=(b"w", b"x", 2, True, None))
        flags.append(client.written()[9])
        assert failure(client.receive, connack({}, reason=reason))[0] == reason
    assert flags == [0x34, 0x2C, 0x0C]


def case_a_packet_too_large_for_the_broker_is_refused_here():
    client = connected(connack({0x27: 200}))
    client.publish(b"a", bytes(192), 1)
    client.publish(b"a", bytes(191), 1)
    assert len(client.written()) == 200
    assert client.results == [(1, 0x95)]


def case_a_message_larger_than_the_buffer_goes_whole():
    client = connected()
    client.publish(b"a", bytes(20000))
    client.publish(b"a", b"x")
    assert client.written() == b"\x30\xa4\x9c\x01\x00\x01a\x00" + bytes(20000) + b"\x30\x05\x00\x01a\x00x"


def case_a_message_larger_than_the_buffer_comes_whole_and_the_buffer_shrinks_again():
    client = connected()
    client.script.max_read = 7
    packets = [b"\x30" + sized(b"\0\1a\0" + bytes(range(size))) for size in (3, 240, 130, 1)]
    assert [len(message.payload) for message in client.receive(b"".join(packets))] == [3, 240, 130, 1]
    assert len(client.room()) == 128


def case_a_ping_that_is_answered_late_does_not_time_out_the_next_publish():
    client = connected()
    client.ping()
    client.receive()
    client.script.now_ms += 30000
    client.publish(b"a", b"x", 1)
    client.receive(vectors.PINGRESP)
    client.receive()
    client.receive(vectors.PUBACKS[0][0])
    assert client.results == [(1, 0)]


def case_only_qos_0_and_1_go_early_and_only_within_limits_from_the_last_connack():
    client = ScriptedClient(save(connected()))
    for _ in range(2):
        client.connect()
        if not client.queue:
            client.publish(b"a", b"early", 1)
            client.publish(b"a", b"later", 2)
        run_to_end(client.flush(client.script))
    first, after_no_connack = client.script.writes
    assert first[0] == 0x10 and b"early" in first and b"later" not in first
    assert b"early" not in after_no_connack


def case_qos_2_resumes_after_a_reboot_at_each_step():
    client = connected()
    client.publish(b"a", b"x", 2)
    publish = client.written()
    client = connected(vectors.CONNACK_SESSION_PRESENT, save(client))
    assert client.written() == b"\x3c" + publish[1:]
    client.receive(vectors.PUBREC)

    released = save(client)
    client = connected(vectors.CONNACK_SESSION_PRESENT, released)
    assert client.written() == vectors.PUBREL
    client.receive(b"\x70\x03\x00\x01\x92")
    assert client.results == [(1, 0)]
    assert connected(vectors.CONNACK, released).written() == publish


def case_an_incoming_qos_2_message_is_delivered_once_across_a_reboot():
    client = connected()
    assert len(client.receive(vectors.PUBLISH_PROPERTIES)) == 1
    client = connected(vectors.CONNACK_SESSION_PRESENT, save(client))
    assert not client.receive(b"\x3d" + vectors.PUBLISH_PROPERTIES[1:] + vectors.PUBREL)
    assert client.written() == vectors.PUBREC + vectors.PUBCOMP
    assert len(client.receive(vectors.PUBLISH_PROPERTIES)) == 1


def case_a_server_keep_alive_is_obeyed_and_silence_is_noticed_within_it():
    client = connected(connack({0x13: 8}), keep_alive_s=600)
    client.receive(wait_ms=60000)
    assert client.script.now_ms == 4000
    failure(client.receive, wait_ms=60000)
    assert (client.script.writes, client.script.now_ms) == ([vectors.PINGREQ], 8000)


def case_a_stall_inside_a_packet_ends_at_the_deadline():
    client = connected()
    client.publish(b"a", b"x", 1)
    client.receive(b"\x40\x02\x00")
    failure(client.receive, wait_ms=60000)
    assert client.script.now_ms == 10000 and len(client.queue) == 1


def case_a_broker_that_breaks_the_rules_raises_the_matching_reason_code():
    for packet, reason in (
        (vectors.CONNACK, 0x82),
        (b"\x10\x00", 0x82),
        (b"\x40\x01\x00", 0x82),
        (b"\x30\x03\x00\x09a", 0x81),
        (b"\x30\x06\x00\x01a\x02\x7f\x00", 0x81),
        (b"\x30\xff\x7f", 0x95),
        (b"\x30\x80\x80\x80\x80\x80", 0x95),
    ):
        assert failure(connected().receive, packet) == (reason,), packet
    assert failure(connected, vectors.PINGRESP) == (0x82,)
