"""The messages that wait on disk for the cloud, and those that the cloud refused."""
