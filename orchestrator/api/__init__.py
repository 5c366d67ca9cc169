"""The HTTP API: routes by resource, authentication, the error envelope and event streams."""
