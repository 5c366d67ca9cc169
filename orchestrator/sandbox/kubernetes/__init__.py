"""Sandboxes as pods. Needs the `kubernetes` extra, so it is imported only when the settings choose it."""
