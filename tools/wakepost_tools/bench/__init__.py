"""Benchmarks. Each runs Wakepost and a peer side by side, on loopback."""
