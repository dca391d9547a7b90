"""The gateway with Mosquitto's clients: mosquitto_pub, mosquitto_sub and mosquitto_rr."""

import subprocess

import pytest

from host_tests.support.gateway.rig import SECRET
from host_tests.support.programs.processes import program


@pytest.fixture
def command(gateway):
    def line(name, *arguments, scheme="mqtt"):
        tls = ["--cafile", gateway.authority.cert] if scheme == "mqtts" else []
        login = ["-h", "127.0.0.1", "-p", str(gateway.port(scheme)), "-u", "ayse", "-P", SECRET.decode()]
        return [program(f"mosquitto_{name}"), *login, *tls, *arguments]

    return line


def run(line, **options):
    return subprocess.run(line, capture_output=True, text=True, timeout=30, check=True, **options).stdout


@pytest.mark.parametrize("version", ["mqttv5", "mqttv311", "mqttv31"])
@pytest.mark.parametrize(("scheme", "qos"), [("mqtt", "2"), ("mqtts", "1")])
def test_sub_collects_what_pub_sent_while_it_was_away(command, topic, version, scheme, qos):
    common = ["-V", version, "-t", topic, "-q", qos]
    subscriber = command("sub", *common, "-c", "-i", topic, scheme=scheme)
    lines = "".join(f"{number} °C\n" for number in range(50))
    run([*subscriber, "-E"])
    run(command("pub", *common, "-l", scheme=scheme), input=lines)
    assert run([*subscriber, "-C", "50"]) == lines


def test_sub_reads_a_retained_message_with_its_properties(command, topic):
    properties = [
        "-D",
        "publish",
        "user-property",
        "unit",
        "K",
        "-D",
        "publish",
        "content-type",
        "text/plain",
    ]
    run(command("pub", "-V", "5", "-t", topic, "-m", "294", "-r", "-q", "1", *properties))
    assert (
        run(command("sub", "-V", "5", "-t", topic, "-C", "1", "-F", "%r %p %P %C"))
        == "1 294 unit:K text/plain\n"
    )


@pytest.mark.parametrize(
    "values",
    [
        {"UserProperty": ("fw", "1.0\n")},
        {"ContentType": "text/\x85"},
        {"ResponseTopic": "a/\uffff"},
    ],
)
def test_sub_is_not_thrown_off_by_another_clients_properties(gateway, command, topic, values):
    subscriber = command("sub", "-V", "5", "-t", topic, "-q", "1", "-c", "-i", topic)
    run([*subscriber, "-E"])
    with gateway.paho("mqtt", username="ayse", password=SECRET) as client:
        assert client.publish(topic, b"poison", retain=True, **values) == 0x83
        client.publish(topic, b"good", UserProperty=("fw", "1.0 é"))
    assert run([*subscriber, "-C", "1", "-F", "%p %P"]) == "good fw:1.0 é\n"


def test_pub_gets_past_a_message_outside_its_rights(gateway, command, topic):
    subscriber = command("sub", "-t", topic, "-q", "1", "-c", "-i", topic)
    run([*subscriber, "-E"])
    publisher = command("pub", "-V", "311", "-q", "1", "-c", "-i", f"{topic} sender")
    run([*publisher, "-t", "$forbidden", "-m", "dropped"])
    run([*publisher, "-t", topic, "-l"], input="kept\n" * 10)
    assert run([*subscriber, "-C", "10"]) == "kept\n" * 10
    assert "Dropped 1 message from user ayse" in gateway.server.log


def test_sub_reads_the_sys_figures(command):
    assert run(command("sub", "-t", "$SYS/broker/version", "-C", "1")).startswith("wakepost version")


def test_rr_gets_its_answer(gateway, command, topic):
    with gateway.paho("mqtt", username="ayse", password=SECRET) as responder:
        responder.subscribe(topic)
        line = command("rr", "-t", topic, "-e", f"{topic}/answer", "-m", "ping", "-W", "20")
        with subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as requester:
            (request,) = responder.receive()
            responder.publish(request.properties.ResponseTopic, request.payload + b" pong")
            assert requester.stdout.read() == "ping pong\n"
