"""The Fumehood server."""
