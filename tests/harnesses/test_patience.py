"""The gateway may hold a model call for minutes. No CLI gives up first, or asks again."""

import json
import time

import pytest

from orchestrator.settings.bases import shipped_profiles
from tests.support.client import eventually, text_of

SECONDS = 330  # Most of them would give up by 300.


@pytest.mark.slow
@pytest.mark.timeout(1500)
def test_each_cli_waits_out_a_long_silence(start_server, provider):
    def requests(base):
        return [request for request in provider.requests if f"say waited-{base}" in json.dumps(request.body)]

    bases = list(shipped_profiles())
    room = {"capacity__sandboxes": len(bases), "tenants__default__concurrent_tasks": len(bases)}
    with start_server(gateway__silence_seconds=2 * SECONDS, **room).client(timeout=3 * SECONDS) as client:
        started = {}
        for base in bases:
            started[base] = client.start(f"stall {SECONDS}\nsay waited-{base}", harness=client.ready_made(base))
            eventually(lambda base=base: requests(base), 120)
        time.sleep(SECONDS + 30)
        ended = {base: client.get(f"/v1/responses/{response['id']}").json() for base, response in started.items()}
    seen = {base: (each["status"], text_of(each).strip(), len(requests(base))) for base, each in ended.items()}
    assert seen == {base: ("completed", f"waited-{base}", 1) for base in bases}
