"""Over-the-air updates: `queues` delivers them to each device, and `rollouts` decides when."""
