import ssl
from collections.abc import Iterator


def new_id(prefix: str) -> str:
    # `secrets` lets go of the interpreter's lock and takes it straight back, which in a loop starves other threads.
    return f"{prefix}_{ssl.RAND_bytes(16).hex()}"


def new_ids(prefix: str) -> Iterator[str]:
    """They begin alike, so that many rows with them change a few pages of an index, and not a page each."""
    start = ssl.RAND_bytes(3).hex()
    while True:
        yield f"{prefix}_{start}{ssl.RAND_bytes(13).hex()}"


def container_of(session_id: str) -> str:
    """A UHP container is only the name of a session's files."""
    return "cntr_" + session_id.removeprefix("hsess_")


def session_of(container_id: str) -> str:
    return "hsess_" + container_id.removeprefix("cntr_") if container_id.startswith("cntr_") else ""
