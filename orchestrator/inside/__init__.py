"""A person in a session's sandbox: a terminal, a command, a port or a change to a file."""
