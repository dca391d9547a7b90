"""The MQTT 5 client, which can be used alone, over any stream. `wakepost_node.simple` is a blocking wrapper."""
