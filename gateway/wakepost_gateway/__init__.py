"""The gateway: an MQTT broker, and its bridge to the cloud."""
