"""Sampling on a schedule: sensors, pulse counters, contacts and threshold alarms."""
