"""The gateway: an MQTT broker, and its bridge to the cloud."""

VERSION = "0.1.0"
