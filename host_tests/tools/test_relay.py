"""The relay that stands in for an uplink in the demo and the benchmarks."""

import socket
from contextlib import closing

from wakepost_tools.relay import HOST, Relay


def test_it_closes_a_connection_that_its_target_refuses_and_forwards_the_next():
    with socket.socket() as target:
        target.bind((HOST, 0))
        target.settimeout(20)
        with closing(Relay(target.getsockname()[1])) as relay:
            relay.open()
            with socket.create_connection((HOST, relay.port), timeout=20) as refused:
                assert refused.recv(1) == b""
            target.listen()
            with socket.create_connection((HOST, relay.port)) as client, target.accept()[0] as accepted:
                client.sendall(b"!")
                assert accepted.recv(1) == b"!"
                assert relay.billed_bytes > 0
