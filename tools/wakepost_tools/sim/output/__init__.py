"""A run's results for people: the terminal summary and the HTML report."""
