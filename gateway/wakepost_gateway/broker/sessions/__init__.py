"""Sessions (section 4.1): their subscriptions, wills and expiry, and their recovery after a restart."""
