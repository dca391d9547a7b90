"""The MQTT 5 client, which is usable alone: `client` over any stream. `wakepost_node.simple` makes it block."""
