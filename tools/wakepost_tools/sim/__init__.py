"""The simulator: fleets that run the real firmware, in virtual time or live against a broker."""
