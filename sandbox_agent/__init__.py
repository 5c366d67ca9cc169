"""Runs inside each sandbox, on the standard library alone. The server imports the parts that both ends share."""
