"""The client against a scripted broker. Each case runs on CPython and on MicroPython."""

from host_tests.support import vectors
from wakepost_node.hw.blocking import run_to_end
from wakepost_node.mqtt import properties
from wakepost_node.mqtt.client import Client
from wakepost_node.mqtt.codec import MQTTError, Reader, encode_properties, sized, varint
from wakepost_node.mqtt.saved import restore, save

TOPIC = b"tank/level"


class Script:
    """A stream and a clock. `writes` gathers what the client sends, and it reads `answers`."""

    def __init__(self):
        self.writes, self.answers, self.now_ms, self.most = [], b"", 0, 10000

    async def write(self, data, timeout_ms):
        self.writes.append(bytes(data))

    async def readinto(self, buffer, timeout_ms):
        count = min(len(buffer), len(self.answers), self.most)
        buffer[:count], self.answers = self.answers[:count], self.answers[count:]
        self.now_ms += 0 if count else timeout_ms
        return count


class Tested(Client):
    def __init__(self, saved=None):
        self.script, self.results = Script(), []
        super().__init__(b"d1", lambda: self.script.now_ms)
        if saved:
            restore(self, saved)

    def on_result(self, packet_id, reason):
        self.results.append((packet_id, reason))

    def hear(self, answers=b"", wait_ms=0):
        """Returns the messages that came."""
        self.script.answers += answers
        messages = [run_to_end(self.poll(self.script, wait_ms))]
        while self.script.answers or messages[-1]:
            messages.append(run_to_end(self.poll(self.script, wait_ms)))
        return [message for message in messages if message]

    def said(self):
        run_to_end(self.flush(self.script))
        data, self.script.writes = b"".join(self.script.writes), []
        return data


def connack(announced, present=0, reason=0):
    return b"\x20" + sized(bytes((present, reason)) + sized(encode_properties(announced)))


def connected(answer=vectors.CONNACK, saved=None, **options):
    client = Tested(saved)
    client.connect(early=False, **options)
    client.hear(answer)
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
    client = Tested()
    will = (b"w", b"x", 1, True, {properties.WILL_DELAY: 30})
    client.connect(True, 10, b"u", b"p", will, {properties.SESSION_EXPIRY: 10})
    assert client.said() == vectors.CONNECT


def case_lengths_count_bytes():
    client = connected()
    client.publish("a/ñ".encode(), "21°".encode(), 1)
    assert client.said() == vectors.PUBLISH_UTF8


def case_properties_go_both_ways():
    carried = {
        properties.USER: [(b"k", b"v")],
        properties.CORRELATION_DATA: b"\x00\xff",
        properties.RESPONSE_TOPIC: b"r",
        properties.MESSAGE_EXPIRY: 60,
    }
    client = connected()
    client.publish(b"a", b"x", 2, True, carried)
    assert client.said() == vectors.PUBLISH_PROPERTIES
    client.script.most = 1
    [message] = client.hear(vectors.PUBLISH_PROPERTIES)
    assert (message.topic, message.payload, message.qos, message.retain) == (b"a", b"x", 2, 1)
    assert message.properties == carried


def case_subscribe_unsubscribe_ping_and_disconnect():
    client = connected()
    client.subscribe(
        b"a/#", 2 | properties.NO_LOCAL | properties.NO_RETAINED, {properties.SUBSCRIPTION_ID: 200}
    )
    assert client.said() == vectors.SUBSCRIBE
    client.hear(vectors.SUBACK_REFUSED)
    assert client.results == [(1, 0x87)]

    client = connected()
    client.unsubscribe(b"a/#")
    assert client.said() == vectors.UNSUBSCRIBE
    client.ping()
    client.disconnect()
    client.disconnect(4)
    assert client.said() == vectors.PINGREQ + vectors.DISCONNECT + vectors.DISCONNECT_WITH_WILL


def case_every_length_of_puback_is_understood():
    for puback, reason in vectors.PUBACKS:
        client = connected()
        client.publish(b"a", b"x", 1)
        client.hear(puback)
        assert client.results == [(1, reason)] and client.idle()


def case_a_refusal_raises_unless_it_is_handled():
    client = Client(b"d1", lambda: 0)
    assert failure(client.on_result, 1, 0x97) == (0x97,)
    assert failure(connected, vectors.CONNACK_REFUSED) == (0x86, b"no")
    assert failure(connected().hear, b"\xe0\x01\x8e") == (0x8E,)


def case_the_identifier_after_65535_is_1_unless_that_is_in_use():
    client = connected()
    client.last_id = 65534
    assert [client.publish(b"a", b"x", 1) for _ in range(2)] == [65535, 1]
    client.last_id = 65534
    assert client.publish(b"a", b"x", 1) == 2


def case_an_alias_is_set_only_for_a_topic_that_repeats():
    client = connected(connack({0x22: 1}))
    client.publish(TOPIC, b"x")
    assert client.said() == b"\x30\x0e\x00\x0a" + TOPIC + b"\x00x"

    client = connected(connack({0x22: 1}))
    for topic in (TOPIC, TOPIC, b"one/too/many", b"one/too/many"):
        client.publish(topic, b"x")
    plain = b"\x30\x10\x00\x0cone/too/many\x00x"
    assert client.said() == vectors.PUBLISH_SETTING_ALIAS + vectors.PUBLISH_BY_ALIAS + plain + plain


def case_incoming_aliases_last_one_connection():
    asked = {properties.TOPIC_ALIAS_MAXIMUM: 1}
    client = connected(properties=asked)
    messages = client.hear(vectors.PUBLISH_SETTING_ALIAS + vectors.PUBLISH_BY_ALIAS)
    assert [message.topic for message in messages] == [TOPIC, TOPIC]
    client.connect(properties=asked)
    assert failure(client.hear, vectors.CONNACK + vectors.PUBLISH_BY_ALIAS) == (0x94,)
    assert failure(connected().hear, vectors.PUBLISH_SETTING_ALIAS) == (0x94,)


def case_receive_maximum_is_obeyed():
    client = connected(connack({0x21: 2}))
    for _ in range(3):
        client.publish(b"a", b"x", 1)
    assert client.said().count(b"x") == 2
    client.hear(vectors.PUBACKS[0][0])
    assert client.said().count(b"x") == 1


def case_it_falls_back_to_qos_1_and_no_retain():
    client = connected(connack({0x24: 1, 0x25: 0}))
    client.publish(b"a", b"x", 2, True)
    assert client.said()[0] == 0x32
    client.hear(vectors.PUBACKS[0][0])
    assert client.results == [(1, 0)]


def case_a_will_that_is_refused_is_toned_down():
    client = Tested()
    flags = []
    for reason in (0x9B, 0x9A, 0x88):
        client.connect(will=(b"w", b"x", 2, True, None))
        flags.append(client.said()[9])
        assert failure(client.hear, connack({}, reason=reason))[0] == reason
    assert flags == [0x34, 0x2C, 0x0C]


def case_a_packet_too_large_for_the_broker_is_refused_here():
    client = connected(connack({0x27: 200}))
    client.publish(b"a", bytes(192), 1)
    client.publish(b"a", bytes(191), 1)
    assert len(client.said()) == 200
    assert client.results == [(1, 0x95)]


def case_a_message_larger_than_the_buffer_goes_whole():
    client = connected()
    client.publish(b"a", bytes(20000))
    client.publish(b"a", b"x")
    assert client.said() == b"\x30\xa4\x9c\x01\x00\x01a\x00" + bytes(20000) + b"\x30\x05\x00\x01a\x00x"


def case_a_message_larger_than_the_buffer_comes_whole_and_the_buffer_shrinks_again():
    client = connected()
    client.script.most = 7
    packets = [b"\x30" + sized(b"\0\1a\0" + bytes(range(size))) for size in (3, 240, 130, 1)]
    assert [len(message.payload) for message in client.hear(b"".join(packets))] == [3, 240, 130, 1]
    assert len(client.room()) == 128


def case_a_ping_that_is_answered_late_does_not_time_out_the_next_publish():
    client = connected()
    client.ping()
    client.hear()
    client.script.now_ms += 30000
    client.publish(b"a", b"x", 1)
    client.hear(vectors.PINGRESP)
    client.hear()
    client.hear(vectors.PUBACKS[0][0])
    assert client.results == [(1, 0)]


def case_only_qos_0_and_1_go_early_and_only_within_limits_that_were_heard():
    client = Tested(save(connected()))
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
    publish = client.said()
    client = connected(vectors.CONNACK_SESSION_PRESENT, save(client))
    assert client.said() == b"\x3c" + publish[1:]
    client.hear(vectors.PUBREC)

    released = save(client)
    client = connected(vectors.CONNACK_SESSION_PRESENT, released)
    assert client.said() == vectors.PUBREL
    client.hear(b"\x70\x03\x00\x01\x92")
    assert client.results == [(1, 0)]
    assert connected(vectors.CONNACK, released).said() == publish


def case_an_incoming_qos_2_message_is_delivered_once_across_a_reboot():
    client = connected()
    assert len(client.hear(vectors.PUBLISH_PROPERTIES)) == 1
    client = connected(vectors.CONNACK_SESSION_PRESENT, save(client))
    assert not client.hear(b"\x3d" + vectors.PUBLISH_PROPERTIES[1:] + vectors.PUBREL)
    assert client.said() == vectors.PUBREC + vectors.PUBCOMP
    assert len(client.hear(vectors.PUBLISH_PROPERTIES)) == 1


def case_a_server_keep_alive_is_obeyed_and_silence_is_noticed_within_it():
    client = connected(connack({0x13: 8}), keep_alive_s=600)
    client.hear(wait_ms=60000)
    assert client.script.now_ms == 4000
    failure(client.hear, wait_ms=60000)
    assert (client.script.writes, client.script.now_ms) == ([vectors.PINGREQ], 8000)


def case_a_stall_inside_a_packet_ends_at_the_deadline():
    client = connected()
    client.publish(b"a", b"x", 1)
    client.hear(b"\x40\x02\x00")
    failure(client.hear, wait_ms=60000)
    assert client.script.now_ms == 10000 and len(client.queue) == 1


def case_a_broker_that_breaks_the_rules_is_told_apart_by_reason_code():
    for packet, reason in (
        (vectors.CONNACK, 0x82),
        (b"\x10\x00", 0x82),
        (b"\x40\x01\x00", 0x82),
        (b"\x30\x03\x00\x09a", 0x81),
        (b"\x30\x06\x00\x01a\x02\x7f\x00", 0x81),
        (b"\x30\xff\x7f", 0x95),
        (b"\x30\x80\x80\x80\x80\x80", 0x95),
    ):
        assert failure(connected().hear, packet) == (reason,), packet
    assert failure(connected, vectors.PINGRESP) == (0x82,)
