"""The actor of an entry."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Who:
    """With neither name nor type, it is someone who gave no credential, as when opening a link."""

    user: str | None
    key: str | None
    type: str | None = None

    def to_json(self) -> dict[str, str | None]:
        kind = self.type or ("user" if self.user else "key" if self.key else "anonymous")
        return {"type": kind, "user": self.user, "key": self.key}


OPERATOR = Who(None, None, "operator")  # At the command line, on the server's own machine.
SERVER = Who(None, None, "server")
UNKNOWN = Who(None, None, "unknown")  # Of a turn that began before entries had actors.
