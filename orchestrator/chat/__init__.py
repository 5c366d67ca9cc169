"""Chat Completions: from a chat's messages to a task in its session, and from that turn's log to an answer."""
