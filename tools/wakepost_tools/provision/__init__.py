"""Setting up and maintaining a gateway: certificates, accounts, backups and the systemd unit."""
