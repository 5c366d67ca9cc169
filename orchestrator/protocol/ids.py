import secrets


def new_id(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(16)}"


def container_of(session_id: str) -> str:
    """A UHP container is only the name of a session's files."""
    return "cntr_" + session_id.removeprefix("hsess_")


def session_of(container_id: str) -> str:
    return "hsess_" + container_id.removeprefix("cntr_") if container_id.startswith("cntr_") else ""
