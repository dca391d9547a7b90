"""Python runs this as it starts, in the programs that talk to a `SerialBoard`.

pyserial sleeps for 0.3 s whenever it closes a `socket://` port, which it does not for a real one.
"""

from types import SimpleNamespace

from serial.urlhandler import protocol_socket

protocol_socket.time = SimpleNamespace(sleep=lambda seconds: None)
