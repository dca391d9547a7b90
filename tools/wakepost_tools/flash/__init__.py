"""`wakepost flash`: makes a blank board into a sensor, or updates one. Start reading at `flashing.py`."""
