"""`wakepost demo`: a fleet, a gateway and a cloud in one process, on loopback."""
