"""`wakepost unpack`: in the cloud, turns packs back into the messages that they hold."""
