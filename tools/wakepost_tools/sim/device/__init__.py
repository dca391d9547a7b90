"""One simulated board, the same in virtual time and live."""
