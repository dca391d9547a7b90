"""What a run is asked to do: the scenario file, its events and faults, and the link profiles."""
