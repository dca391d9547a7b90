"""The two kinds of accepted socket, epoll's and asyncio's, behave alike."""

import asyncio
import os
import resource
import socket
import struct
from contextlib import ExitStack

import pytest
import uvloop

from wakepost_gateway.net.sockets import portable
from wakepost_gateway.net.sockets.epoll import EpollServer
from wakepost_gateway.runtime.memory import SMALL_BYTES, MemoryBudget

LARGE = os.urandom(8_000_000)  # More than the kernel buffers.


class Recorder:
    def __init__(self, transport, address):
        self.transport, self.address, self.reads, self.events = transport, address, [], []

    def data_received(self, data):
        if data == b"bug":
            raise RuntimeError("a bug")
        self.reads.append(data)

    def pause_writing(self):
        self.events.append("pause")

    def resume_writing(self):
        self.events.append("resume")

    def connection_lost(self):
        self.events.append("lost")


class Server:
    def __init__(self, kind, runner, stack):
        self.run, self.loop, self._stack = runner.run, runner.get_loop(), stack
        self.memory, self.accepted = MemoryBudget(), []
        listening = socket.create_server(("127.0.0.1", 0))
        self.address = listening.getsockname()
        self.server = self.run(self._serve(kind, listening))

    async def _serve(self, kind, listening):
        if kind == "epoll":
            return EpollServer(listening, self._accept, self.memory)
        return await portable.serve(listening, self._accept, self.memory)

    def _accept(self, transport, address):
        self.accepted.append(Recorder(transport, address))
        return self.accepted[-1]

    def until(self, condition):
        async def wait():
            async with asyncio.timeout(10):
                while not condition():
                    await asyncio.sleep(0.001)

        self.run(wait())

    def idle(self):
        self.run(asyncio.sleep(0.02))

    def connect(self):
        """Returns the client's socket, and the server's side of it."""
        count = len(self.accepted)
        client = self._stack.enter_context(socket.create_connection(self.address))
        self.until(lambda: len(self.accepted) > count)
        return client, self.accepted[-1]

    def read_to_end(self, client):
        return self.run(asyncio.to_thread(lambda: b"".join(iter(lambda: client.recv(1 << 20), b""))))


@pytest.fixture(params=["epoll", "asyncio"])
def server(request):
    loop_factory = uvloop.new_event_loop if request.param == "epoll" else None
    with asyncio.Runner(loop_factory=loop_factory) as runner, ExitStack() as stack:
        server = Server(request.param, runner, stack)
        yield server
        server.server.close()
        for each in server.accepted:
            if not each.transport.is_closing():
                each.transport.abort()
        server.until(lambda: all("lost" in each.events for each in server.accepted))
        assert all(each.events.count("lost") == 1 for each in server.accepted)


def test_output_that_the_kernel_cannot_take_pauses_the_writer_and_is_sent_before_the_close(server):
    client, side = server.connect()
    side.transport.write(LARGE)
    side.transport.write(b"last")
    assert side.events == ["pause"] and side.address == "127.0.0.1"
    side.transport.close()
    assert server.read_to_end(client) == LARGE + b"last"
    server.until(lambda: "lost" in side.events)


def test_the_end_of_output_follows_what_is_buffered_and_reading_continues(server):
    client, side = server.connect()
    side.transport.write(LARGE)
    side.transport.write_eof()
    assert server.read_to_end(client) == LARGE
    client.sendall(b"still here")
    server.until(lambda: side.reads == [b"still here"])
    assert side.events == ["pause", "resume"]


def test_a_paused_socket_keeps_what_the_client_sent_before_it_closed(server):
    client, side = server.connect()
    side.transport.pause_reading()
    client.sendall(b"goodbye")
    client.close()
    server.idle()
    assert not side.reads and not side.events
    side.transport.resume_reading()
    server.until(lambda: side.events == ["lost"])
    assert side.reads == [b"goodbye"]


def test_a_reset_is_reported_after_the_write_that_finds_it(server):
    client, side = server.connect()
    side.transport.pause_reading()
    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    client.close()
    server.idle()
    side.transport.write(b"anybody?")
    assert not side.events
    server.until(lambda: side.events == ["lost"])


def test_reads_are_small_while_memory_is_short(server):
    client, side = server.connect()
    server.memory.messages = server.memory.limit
    client.sendall(bytes(10 * SMALL_BYTES))
    server.until(lambda: sum(map(len, side.reads)) == 10 * SMALL_BYTES)
    assert max(map(len, side.reads)) == SMALL_BYTES


def test_an_exception_reaches_the_loop_and_ends_only_that_connection(server):
    errors = []
    server.loop.set_exception_handler(lambda _, context: errors.append(str(context["exception"])))
    (first, failing), (second, other) = server.connect(), server.connect()
    first.sendall(b"bug")
    second.sendall(b"fine")
    server.until(lambda: failing.events == ["lost"] and other.reads == [b"fine"])
    assert errors == ["a bug"] and not other.events


@pytest.mark.parametrize("server", ["epoll"], indirect=True)
def test_a_client_waits_while_the_process_is_out_of_descriptors(server):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)

    async def wait_without_descriptors():
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        try:
            await asyncio.sleep(0.02)
            assert not server.accepted
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)

    with socket.create_connection(server.address) as client:
        client.sendall(b"patient")
        server.run(wait_without_descriptors())
        server.until(lambda: server.accepted and server.accepted[0].reads == [b"patient"])
