"""A whole site in virtual time: devices, gateway, uplink and cloud."""
