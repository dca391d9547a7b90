"""Sending to the cloud: what goes next, in what form, and what happens when the cloud answers."""
