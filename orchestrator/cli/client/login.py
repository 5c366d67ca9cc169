"""fumehood login and fumehood logout"""

import os
import shlex
import time
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.terminal import Failure, complain, one_line, say

if TYPE_CHECKING:
    from orchestrator.cli.client.connection import Api, Json

app = typer.Typer()

SLOWER_SECONDS = 5  # RFC 8628, 3.5
ServerUrl = Annotated[str, typer.Option(envvar="FUMEHOOD_URL", help="The server.", show_default=False)]


@app.command()
def login(
    url: ServerUrl,
    provider: Annotated[str | None, typer.Option(help="Which of the server's providers, if it has several.")] = None,
) -> None:
    """Sign in to a server through its identity provider, in a browser on any device."""
    from orchestrator.cli.client import logins
    from orchestrator.cli.client.connection import connect_as, server_url, sign_out

    url = server_url(url)
    earlier = logins.key_for(url)
    with connect_as(url, None) as api:
        start = {"provider": _choose(api, provider)}
        flow = api.call("POST", "/v1/sign-in/device", json=start)
        say(f"Open {one_line(flow['url'])}\nand enter or confirm the code {one_line(flow['user_code'])}")
        signed_in = _wait(api, start | {"flow": flow["flow"]}, flow["interval"])
        logins.save(url, signed_in["key"])
    if earlier:
        with suppress(Failure), connect_as(url, earlier) as api:
            sign_out(api)
    until = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(signed_in["expires_at"]))
    say(one_line("Signed in as {user}, {role} of the tenant {tenant}".format_map(signed_in) + f", until {until}."))
    if not os.environ.get("FUMEHOOD_URL"):
        say(f"For other commands to use this server: export FUMEHOOD_URL={shlex.quote(url)}")
    if os.environ.get("FUMEHOOD_KEY", "").strip():
        complain("FUMEHOOD_KEY is set, and other commands will use it instead. Unset it.")


@app.command()
def logout(url: ServerUrl) -> None:
    """End the sign-in, on the server too. Its tasks go on."""
    from orchestrator.cli.client import logins
    from orchestrator.cli.client.connection import connect_as, server_url, sign_out

    url = server_url(url)
    if not (key := logins.key_for(url)):
        return say(f"You are not signed in to {url}.")
    with connect_as(url, key) as api:
        sign_out(api)
        logins.forget(url)  # Only now, so that one that failed can be tried again.
    return say("Signed out.")


def _choose(api: "Api", wanted: str | None) -> str:
    from orchestrator.cli.client.connection import checked

    reply = api.get("/v1/sign-in")
    names = [] if reply.status_code == 404 else [str(each["name"]) for each in checked(reply).json()["providers"]]
    if not names:
        raise Failure("This server has no sign-in for people. Check the URL, or set FUMEHOOD_KEY to an API key.")
    if wanted is None and len(names) == 1:
        return names[0]
    if (name := (wanted or "").strip().lower()) not in names:
        raise Failure(f"Choose with --provider: {', '.join(names)}.")
    return name


def _wait(api: "Api", flow: "Json", interval: float) -> "Json":
    """The server ends it with a refusal once the code has expired."""
    from orchestrator.cli.client.connection import Refused, checked

    while True:
        time.sleep(interval)
        reply = api.post("/v1/sign-in/finish", json=flow)
        if reply.status_code in (429, 503):
            complain(f"{Refused(reply)} Still waiting.")
        elif (answer := checked(reply).json())["status"] == "signed_in":
            return dict(answer)
        elif answer["status"] == "slow_down":
            interval += SLOWER_SECONDS
