"""`wakepost bench broker`: the gateway beside Mosquitto, under the same load."""
