"""What --repo and --apply mean for one run."""

import os
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import NamedTemporaryFile, mkstemp
from urllib.parse import urlsplit

from orchestrator.cli.client import applying, archives
from orchestrator.cli.client.connection import Api, Json, checked, v1
from orchestrator.cli.client.git import GitFailed, git, top_of
from orchestrator.cli.client.transfers import upload_for_task
from orchestrator.cli.terminal import Failure, complain, one_line
from orchestrator.protocol.repository import ssh_remote

MAX_PATHS_SHOWN = 20


def is_url(source: str) -> bool:
    return "://" in source or (ssh_remote(source) is not None and not os.path.lexists(source))


def checkout_for(source: str | None) -> Path:
    """The checkout that is sent or patched. For a URL it is the current one, if that is a clone of it."""
    if source is None or not is_url(source):
        return top_of(Path(source or ".").expanduser())
    try:
        remotes = git(top := top_of(Path()), "config", "--get-regexp", r"^remote\..*\.url$").decode(errors="replace")
    except Failure:
        remotes = ""
    if _repository(source) not in {_repository(line.partition(" ")[2]) for line in remotes.splitlines()}:
        raise Failure("With a URL, --apply patches the current folder, and that is no clone of it.")
    return top


def field(api: Api, source: str, ref: str | None, submodules: bool, uploads: ExitStack) -> Json:
    if is_url(source):
        return {"url": source, "ref": ref, "submodules": submodules}
    with archives.of_checkout(top := checkout_for(source)) as archive:
        return {"file_id": upload_for_task(api, archive, top, uploads, name="checkout.tar")}


def diff(api: Api, session_id: str, **turns: str) -> Iterator[bytes]:
    with api.stream("GET", v1("sessions", session_id, "diff"), params=turns) as reply:
        yield from checked(reply).iter_bytes()


def apply(api: Api, session_id: str, response_id: str, top: Path) -> bool:
    descriptor, name = mkstemp(prefix="fumehood-", suffix=".patch")
    with ExitStack() as unless_kept:
        unless_kept.callback(os.unlink, name)
        with open(descriptor, "wb") as file:
            file.writelines(diff(api, session_id, until=response_id, **_not_yet_applied(api, session_id, top)))
        try:
            paths = applying.apply(top, Path(name))
        except (GitFailed, OSError) as failure:
            unless_kept.pop_all()
            complain(f"{failure}\nThe patch does not apply to {top}, so nothing was changed. It is saved as {name}")
            return False
    for path in paths[:MAX_PATHS_SHOWN]:
        complain(one_line(f"  {path}"))
    complain(f"Applied the changes to {len(paths)} of the files in {top}." if paths else "There is no change to apply.")
    return True


def _not_yet_applied(api: Api, session_id: str, top: Path) -> dict[str, str]:
    """An earlier run of the same session may have been applied already."""
    for turn in reversed(api.call("GET", v1("sessions", session_id, "turns"))["turns"][:-1]):
        if turn.get("branchable"):
            with NamedTemporaryFile() as file:
                file.writelines(diff(api, session_id, until=turn["id"]))
                file.flush()
                if file.tell() and applying.is_applied(top, Path(file.name)):
                    return {"since": turn["id"]}
    return {}


def _repository(url: str) -> tuple[str, str]:
    try:
        host, path = ssh_remote(url) or (urlsplit(url).hostname or "", urlsplit(url).path)
    except ValueError:
        return "", url
    return host.lower(), path.strip("/").removesuffix(".git")
