"""A terminal, a command and a port, in a pod."""

import httpx
import pytest

from tests.inside.support import execute, forwarding, start_dev_server, use_a_terminal

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1800)]


def test_a_person_looks_inside_a_pod(start_pod_server):
    server = start_pod_server()
    with server.client() as client:
        response = client.run("write a.txt hello", harness=client.ready_made("claude-code"))
        use_a_terminal(server, client, response)
        assert execute(client, response, "cat a.txt").output.strip() == "hello"
        start_dev_server(client, response)
        with forwarding(server, response) as forward:
            assert "<title>dev</title>" in httpx.get(forward.url, trust_env=False, timeout=60).text
