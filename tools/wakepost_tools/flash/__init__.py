"""From a blank board to a reporting sensor. Start reading at `flashing.py`."""
