"""The endpoints of the JSON API, and `/metrics`."""
