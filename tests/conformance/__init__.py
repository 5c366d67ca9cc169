"""Runs the protocol's own suite, which the user supplies, against Fumehood. See docs/conformance.md."""
