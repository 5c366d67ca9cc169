"""The two ways in which a sign-in fails."""

from orchestrator.protocol.errors import UhpError


class Refused(UhpError):
    def __init__(self, message: str) -> None:
        super().__init__("invalid_credential", message)


class Unavailable(UhpError):
    def __init__(self, reason: str) -> None:
        message = f"The identity provider cannot be used: {reason}."
        super().__init__("fumehood_sign_in_unavailable", message, retry_after=5)
        self.reason = reason
