"""Tasks that wait for room."""
