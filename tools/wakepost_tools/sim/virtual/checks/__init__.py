"""What must be true at the end of a run."""
