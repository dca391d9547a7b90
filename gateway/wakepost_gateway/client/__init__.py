"""An MQTT client with no I/O of its own, which the bridge and `wakepost unpack` share."""
