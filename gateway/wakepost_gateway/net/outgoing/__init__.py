"""Connections out to a broker, for the bridge and the tools, and the bytes that a carrier bills for them."""
