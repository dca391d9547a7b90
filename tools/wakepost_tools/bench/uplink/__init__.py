"""`wakepost bench uplink`: the bridge beside Mosquitto's, to the same cloud over the same link."""
