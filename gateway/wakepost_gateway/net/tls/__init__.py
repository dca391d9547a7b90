"""The listeners' TLS, with certificates and with devices' pre-shared keys (PSK) on the same port."""
