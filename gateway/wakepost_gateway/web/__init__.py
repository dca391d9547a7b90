"""The JSON API, the metrics and the dashboard."""
