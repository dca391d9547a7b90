"""Programs for the asyncio client. Each runs on CPython and on MicroPython, against a broker on `port`."""

import asyncio
import errno

from wakepost_node.aio import MQTTClient


def run(name, *arguments):
    asyncio.run(asyncio.wait_for(globals()[name](*arguments), 40))


async def connected(name, port, topic=None, **options):
    client = MQTTClient(name, "127.0.0.1", port, **options)
    await client.connect()
    if topic:
        await client.subscribe(topic, 2)
    return client


async def take(client, count):
    payloads = []
    async for message in client:
        payloads.append(message.payload)
        if len(payloads) == count:
            break
    return payloads


async def failure(action):
    try:
        await action()
    except (OSError, ValueError) as error:
        return error
    raise AssertionError("it did not fail")


class Proxy:
    """Passes connections on to the broker, and can swallow their bytes."""

    def __init__(self, port):
        self.port, self.silent, self.has_swallowed = port, False, asyncio.Event()

    async def serve(self, reader, writer):
        broker_reader, broker_writer = await asyncio.open_connection("127.0.0.1", self.port)
        back = asyncio.create_task(self.copy(broker_reader, writer))
        await self.copy(reader, broker_writer)
        back.cancel()
        for stream in (writer, broker_writer):
            stream.close()
            await stream.wait_closed()

    async def copy(self, reader, writer):
        try:
            while data := await reader.read(4096):
                if self.silent:
                    self.has_swallowed.set()
                else:
                    writer.write(data)
                    await writer.drain()
        except OSError:
            pass


async def case_many_tasks_publish_at_each_qos_and_none_is_dropped(port, _):
    receiver, sender = await connected("receiver", port, "many"), await connected("sender", port)
    expected = [str(number).encode() for number in range(150)]
    sending = [sender.publish("many", payload, qos=int(payload) % 3) for payload in expected]
    results = await asyncio.gather(take(receiver, 150), *sending)
    assert sorted(results[0]) == sorted(expected)
    await receiver.disconnect()
    assert await take(receiver, 1) == []
    await failure(lambda: receiver.publish("many", "late"))


async def case_a_slow_program_that_answers_gets_every_message_in_order(port, _):
    client, sender = await connected("slow", port, "commands"), await connected("sender", port)
    for qos in (0, 1):
        for number in range(100):
            await sender.publish("commands", str(number), qos=qos)
        await asyncio.sleep(0.05)
        assert len(client.client.inbox) <= (2 if qos else 32)
        for number in range(100):
            assert await take(client, 1) == [str(number).encode()]
            await client.publish("answers", "done", qos=1)


async def case_cancelling_large_messages_leaves_the_connection_whole(port, _):
    client = await connected("cancel", port, "large")
    for turns in range(6):
        task = asyncio.create_task(client.publish("unheard", bytes(200000), qos=1))
        for _ in range(turns):
            await asyncio.sleep(0)
        task.cancel()
        await client.publish("unheard", "x", qos=1)
    await client.publish("large", b"y" * 100000, qos=2)
    assert await take(client, 1) == [b"y" * 100000] and client.error is None


async def case_qos_2_is_exactly_once_across_a_cut_and_a_silent_link(port, spare_port):
    proxy = Proxy(port)
    await asyncio.start_server(proxy.serve, "127.0.0.1", spare_port)
    client = MQTTClient("cut", "localhost", spare_port)
    await client.connect()
    await client.subscribe("cut", 2)
    receiving = asyncio.create_task(take(client, 21))
    expected = [str(number).encode() for number in range(21)]
    for payload in expected[:20]:
        await client.publish("cut", payload, qos=2)
        if payload == b"10":
            client._close(OSError())
    proxy.silent, client.client.timeout_ms = True, 100
    last = asyncio.create_task(client.publish("cut", "20", qos=2))
    await client.down.wait()
    assert not client.connected and isinstance(client.error, OSError)
    proxy.silent, client.client.timeout_ms = False, 10000
    await client.up.wait()
    await last
    assert await receiving == expected
    await client.disconnect()


async def case_it_resubscribes_when_the_broker_has_lost_the_session(port, _):
    client = await connected("lost", port)
    for number in range(70):
        await client.subscribe(f"lost/{number}", 1)
    await client.unsubscribe("lost/0")
    rival = MQTTClient("lost", "127.0.0.1", port)
    await rival.connect(properties={0x11: 0})
    await rival.disconnect()
    await client.down.wait()
    for number in range(70):
        await client.publish(f"lost/{number}", str(number), qos=1)
    assert await take(client, 69) == [str(number).encode() for number in range(1, 70)]


async def case_other_tasks_run_while_a_broker_does_not_answer(port, spare_port):
    proxy = Proxy(port)
    proxy.silent = True
    await asyncio.start_server(proxy.serve, "127.0.0.1", spare_port)
    client = MQTTClient("unanswered", "127.0.0.1", spare_port)
    connecting = asyncio.create_task(client.connect())
    await proxy.has_swallowed.wait()  # The proxy is one of those tasks.
    assert not connecting.done()
    connecting.cancel()
    await asyncio.gather(connecting, return_exceptions=True)
    assert (await failure(lambda: client.connect(timeout=0.1))).args[0] == errno.ETIMEDOUT
    proxy.silent = False
    await client.connect(timeout=10)
    await client.publish("fine", "x", qos=1)


async def case_mistakes_raise_and_the_client_carries_on(port, spare_port):
    assert isinstance(await failure(MQTTClient("nobody", "127.0.0.1", spare_port).connect), OSError)
    client = await connected("mistakes", port)
    assert isinstance(await failure(lambda: client.publish("a/#", "x")), ValueError)
    assert (await failure(lambda: client.subscribe("not/#/valid"))).args[0] >= 0x80
    await client.publish("fine", "x", qos=1)


async def tls_verifies_the_server(port, ca, other_ca):
    params = {"cadata": ca, "server_hostname": "gateway.local"}
    client = await connected("secure", port, "secure", ssl=True, ssl_params=params)
    await client.publish("secure", b"z" * 100000, qos=2)
    assert await take(client, 1) == [b"z" * 100000]
    await client.disconnect()
    for wrong in (dict(params, cadata=other_ca), dict(params, server_hostname="other.local"), {}):
        await failure(MQTTClient("secure", "127.0.0.1", port, ssl=True, ssl_params=wrong).connect)
    await connected("secure", port, ssl=True, verify=False)
