"""MQTT 5 and 3.1.1 on the wire: packets, their codec, and topics."""
