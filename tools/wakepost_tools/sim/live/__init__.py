"""A fleet in real time, against a real broker."""
