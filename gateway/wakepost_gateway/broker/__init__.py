"""The broker: connections, sessions, routing, retained messages, commands and access."""
