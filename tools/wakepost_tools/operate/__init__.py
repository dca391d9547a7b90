"""The work of the commands that operate a running gateway. All of it goes through the JSON API."""
