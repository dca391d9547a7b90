"""The exchange with the broker: sending the backlogs, receiving config and commands, and retrying."""
