"""Stopping a gateway whose clients and core fail at the same moment. It runs in this process, on asyncio's own loop."""

import asyncio
import socket

from wakepost_gateway.config.schema import Config, Listener
from wakepost_gateway.mqtt.encoder import encode
from wakepost_gateway.mqtt.packets import Connect
from wakepost_gateway.process.app import open_gateway, run_gateway


def test_closing_a_connection_that_its_client_has_just_closed_is_no_error(tmp_path):
    async def close_both_ends():
        listener = Listener(url="mqtt://127.0.0.1:0", anonymous=True)
        async with run_gateway(Config(site="a", data_dir=tmp_path, listeners=[listener])) as gateway:
            with socket.create_connection(("127.0.0.1", gateway.addresses[0].port)) as client:
                client.sendall(encode(Connect("leaving")))
                await asyncio.to_thread(client.recv, 1000)
                gateway.driver.turn()
            gateway.core.broker.shut_down()  # Its DISCONNECT is answered with a reset.
            await gateway.driver.durable()
            assert not gateway.driver.crashed.done()

    asyncio.run(close_both_ends())


def test_a_gateway_that_crashes_while_it_waits_for_its_last_commit_still_stops(tmp_path):
    async def open_and_stop():
        async with asyncio.timeout(20), open_gateway(Config(site="a", data_dir=tmp_path)) as gateway:
            await gateway.driver.durable()
            await asyncio.sleep(0)  # No turn is open now, so the crash comes before the last commit begins.
            asyncio.get_running_loop().call_soon(gateway.driver.crash, RuntimeError("a bug"))
        return gateway.driver.crashed.result()

    assert str(asyncio.run(open_and_stop())) == "a bug"
