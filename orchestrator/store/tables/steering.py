"""Messages to running tasks."""
