"""The two ways in which a request ends early."""


class Reject(Exception):
    """Answered with this status. The message goes into the sandbox, so it holds no secret."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Ended(Exception):
    """The sandbox hung up, or the turn stopped."""


def printable(text: object, limit: int = 100) -> str:
    """Someone else's text, made fit for a message or a log line."""
    return "".join(char if char.isprintable() else " " for char in str(text)[:limit])
