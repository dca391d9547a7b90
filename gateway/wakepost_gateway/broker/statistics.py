"""Counts of client connections and of what they sent, for `$SYS`, the dashboard and the metrics."""


class Statistics:
    def __init__(self, started_at: float) -> None:
        self.started_at = started_at
        self.connected = 0  # Clients that have been accepted and are still connected.
        self.peak_connected = 0
        self.connections_accepted = 0
        self.packets_received = 0
        self.bytes_received = 0

    def count_connect(self) -> None:
        self.connections_accepted += 1
        self.connected += 1
        self.peak_connected = max(self.peak_connected, self.connected)

    def count_disconnect(self) -> None:
        self.connected -= 1

    def count_packets(self, count: int) -> None:
        self.packets_received += count

    def count_bytes(self, count: int) -> None:
        self.bytes_received += count
