"""`wakepost import`: reads a Mosquitto's files and retained messages, and sets up a gateway that does the same."""
