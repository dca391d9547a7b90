"""Setting up a gateway and looking after it: certificates, accounts, backups and the systemd unit."""
