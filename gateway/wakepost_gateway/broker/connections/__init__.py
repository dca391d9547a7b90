"""Network connections: the CONNECT handshake, the packets that follow it, and closing."""
