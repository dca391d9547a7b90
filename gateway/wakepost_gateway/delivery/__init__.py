"""Delivering messages to a peer: queues, the QoS exchanges, and output that waits for a commit.

The broker and the bridge both use it.
"""
