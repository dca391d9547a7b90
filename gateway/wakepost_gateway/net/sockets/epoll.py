"""Serves a listening socket from an epoll set of its own, which the event loop watches as one descriptor.

A device connects for each reading, so the cost of a connection matters as much as that of a message. uvloop accepts
only one for each iteration of the loop, and makes five system calls for it that are not needed here.
"""

import asyncio
import errno
import select
import socket
from typing import Any, Final

from wakepost_gateway.net.sockets.interfaces import READ_BUFFER, READ_BYTES, NewReceiver, Receiver
from wakepost_gateway.runtime.memory import SMALL_BYTES, MemoryBudget

# The limits for one iteration of the event loop.
EVENTS_PER_POLL: Final = 1024
ACCEPTS_PER_POLL: Final = 128

ACCEPT_PAUSE_S: Final = 0.1  # While the process is out of descriptors, new clients wait in the backlog.
OUT_OF_RESOURCES: Final = (errno.EMFILE, errno.ENFILE, errno.ENOBUFS, errno.ENOMEM)

# Linux's values. The modules `select` and `socket` lack them on other systems, where this is still compiled.
EPOLLIN: Final = 0x1
EPOLLOUT: Final = 0x4
MSG_DONTWAIT: Final = 0x40


class EpollServer:
    """Its sockets inherit their options, such as TCP_NODELAY, from the listening socket."""

    def __init__(self, listening: socket.socket, new_receiver: NewReceiver, memory: MemoryBudget) -> None:
        self._listening: Any = listening  # `Any`, for `_accept`.
        self._listening_descriptor = listening.fileno()
        self._family = int(listening.family)
        self._new_receiver = new_receiver
        self.memory = memory
        self._loop = asyncio.get_running_loop()
        self._sockets: dict[int, Socket] = {}  # By descriptor.
        self._closed: list[Socket] = []  # Those whose receivers have yet to be told.
        self.epoll: Any = vars(select)["epoll"]()
        listening.setblocking(False)
        self.epoll.register(listening, EPOLLIN)
        self._loop.add_reader(self.epoll.fileno(), self._poll)

    def close(self) -> None:
        """Stops accepting. The sockets that are open are served until they close."""
        self.epoll.unregister(self._listening)
        self._listening.close()
        self._listening_descriptor = -1
        self._stop_if_unused()

    def remove(self, closed: "Socket") -> None:
        del self._sockets[closed.descriptor]
        if not self._closed:
            self._loop.call_soon(self._report_closed)
        self._closed.append(closed)

    def _poll(self) -> None:
        ready: list[tuple[int, int]] = self.epoll.poll(0, EVENTS_PER_POLL)
        for descriptor, events in ready:
            if descriptor == self._listening_descriptor:
                self._accept_waiting()
            elif (client := self._sockets.get(descriptor)) is not None:
                try:
                    client.on_ready(events)
                except Exception as error:
                    self._fail(client, error)

    def _accept_waiting(self) -> None:
        for _ in range(ACCEPTS_PER_POLL):
            try:
                # The public `accept` would add several microseconds, to wrap the result in Python objects.
                descriptor, peer = self._listening._accept()
            except OSError as error:
                if error.errno in OUT_OF_RESOURCES:
                    self._watch_listening(0)
                    self._loop.call_later(ACCEPT_PAUSE_S, self._watch_listening, EPOLLIN)
                return
            client = self._sockets[descriptor] = Socket(self, self._family, descriptor)
            try:
                client.start(self._new_receiver(client, peer[0]))
            except Exception as error:
                self._fail(client, error)

    def _watch_listening(self, events: int) -> None:
        if self._listening_descriptor >= 0:
            self.epoll.modify(self._listening, events)

    def _report_closed(self) -> None:
        closed, self._closed = self._closed, []
        for client in closed:
            try:
                client.report_closed()
            except Exception as error:
                self._fail(client, error)
        self._stop_if_unused()

    def _fail(self, client: "Socket", error: Exception) -> None:
        """As in asyncio, a receiver's exception goes to the loop's handler at once, and ends that connection."""
        self._loop.call_exception_handler({"message": "Unhandled error in a connection", "exception": error})
        client.abort()

    def _stop_if_unused(self) -> None:
        if self._listening_descriptor < 0 and not self._sockets and not self.epoll.closed:
            self._loop.remove_reader(self.epoll.fileno())
            self.epoll.close()


class Socket:
    """An accepted socket. It is a `Transport`."""

    def __init__(self, server: EpollServer, family: int, descriptor: int) -> None:
        self._server = server
        self.descriptor = descriptor
        self._socket = socket.SocketType(family, socket.SOCK_STREAM, 0, descriptor)
        self._receiver: Receiver | None = None
        self._unsent = bytearray()  # What the kernel had no room for.
        self._watched = 0  # The events that epoll reports.
        self._reading = True
        self._writing_paused = False
        self._output_ended = False
        self._closing = False
        self._closed = False

    def start(self, receiver: Receiver) -> None:
        """Reads at once, since a client's first bytes usually follow its handshake before it is accepted."""
        self._receiver = receiver
        self.on_ready(EPOLLIN)
        self._watch()

    def on_ready(self, events: int) -> None:
        """An error or a hang-up counts as both kinds of event, so that a read or a write reveals it."""
        if self._unsent and events != EPOLLIN:
            self._send_unsent()
        if self._reading and not self._closing and events != EPOLLOUT:
            self._read()

    def report_closed(self) -> None:
        receiver, self._receiver = self._receiver, None
        if receiver is not None:
            receiver.connection_lost()

    def write(self, data: bytes) -> None:
        if self._closing or self._output_ended:
            return
        sent = 0 if self._unsent else self._send(data)
        if sent < len(data) and not self._closed:
            self._unsent.extend(memoryview(data)[sent:])
            self._watch()
            if len(self._unsent) > SMALL_BYTES and not self._writing_paused and self._receiver is not None:
                self._writing_paused = True
                self._receiver.pause_writing()

    def get_write_buffer_size(self) -> int:
        return len(self._unsent)

    def pause_reading(self) -> None:
        self._reading = False
        self._watch()

    def resume_reading(self) -> None:
        self._reading = True
        self._watch()

    def write_eof(self) -> None:
        self._output_ended = True
        self._end_if_sent()

    def close(self) -> None:
        self._closing = True
        self._end_if_sent()
        self._watch()

    def abort(self) -> None:
        if not self._closed:
            self._closing = self._closed = True
            self._unsent = bytearray()
            self._socket.close()  # This also takes it out of the epoll set.
            self._server.remove(self)

    def is_closing(self) -> bool:
        return self._closing

    def _read(self) -> None:
        size = min(READ_BYTES, self._server.memory.allowance)
        try:
            count = self._socket.recv_into(READ_BUFFER, size, MSG_DONTWAIT)
        except BlockingIOError:
            return
        except OSError:
            self.abort()
            return
        if not count:
            self.close()
        elif self._receiver is not None:
            self._receiver.data_received(READ_BUFFER[:count].tobytes())

    def _send(self, data: bytes | bytearray) -> int:
        """Returns how many bytes the kernel has taken."""
        try:
            return self._socket.send(data, MSG_DONTWAIT)
        except BlockingIOError:
            return 0
        except OSError:
            self.abort()
            return 0

    def _send_unsent(self) -> None:
        sent = self._send(self._unsent)
        del self._unsent[:sent]
        self._end_if_sent()
        self._watch()
        if self._writing_paused and not self._unsent and not self._closed and self._receiver is not None:
            self._writing_paused = False
            self._receiver.resume_writing()

    def _end_if_sent(self) -> None:
        """Carries out a `close` or a `write_eof`, unless output is still buffered."""
        if self._unsent:
            return
        if self._closing:
            self.abort()
        elif self._output_ended:
            try:
                self._socket.shutdown(socket.SHUT_WR)
            except OSError:
                self.abort()

    def _watch(self) -> None:
        """A socket that waits for nothing leaves the set, or epoll would report its hang-up again and again."""
        events = (EPOLLIN if self._reading and not self._closing else 0) | (EPOLLOUT if self._unsent else 0)
        if events == self._watched or self._closed:
            return
        if not self._watched:
            self._server.epoll.register(self.descriptor, events)
        elif events:
            self._server.epoll.modify(self.descriptor, events)
        else:
            self._server.epoll.unregister(self.descriptor)
        self._watched = events
