"""Inspected origins: the gateway ends TLS, judges each request, and lends the credential."""
