"""Authentication and authorization: who a client is, and which topics it may use."""
