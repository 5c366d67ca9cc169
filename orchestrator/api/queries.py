"""Query parameters that a route does not take. Passing over a filter would give a wrong answer that looks right."""

import difflib

from fastapi import Request

from orchestrator.protocol.validation import MAX_ECHO, invalid


async def refuse_unknown(request: Request) -> None:
    """For our own routes."""
    _refuse(request, "")


async def refuse_unknown_of_ours(request: Request) -> None:
    """For the protocol's routes, to which later versions and other clients add parameters."""
    _refuse(request, "fumehood_")


def _refuse(request: Request, prefix: str) -> None:
    if not request.scope["query_string"]:
        return
    known = [field.alias for field in request.scope["route"].dependant.query_params]
    for name in request.query_params:
        if name not in known and name.lower().startswith(prefix):
            near = difflib.get_close_matches(name := name[:MAX_ECHO], known, n=1)
            advice = f"did you mean {near[0]}?" if near else f"it takes {', '.join(known) or 'none'}."
            raise invalid(name, f"This route has no query parameter {name}; {advice}")
