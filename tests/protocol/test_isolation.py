"""What the agent's own shell tool finds in its sandbox."""

import json

from tests.protocol.checks import nonce
from tests.support.client import items_of, tool_output


def search(text):
    """Counts the places that hold `text`. The pattern does not match itself, since the transcript keeps it."""
    places = "/workspace ~ /tmp /etc /opt/fumehood /proc/[0-9]*/environ /proc/[0-9]*/cmdline"
    return f"grep -rlsa '{text[:-1]}[{text[-1]}]' {places} | wc -l"


def test_the_shell_has_no_privilege_and_no_other_session(client, harness):
    theirs, own = nonce(), nonce()
    client.run(f"run echo {theirs} | tee a /tmp/a ~/a", harness=harness)
    wanted = {
        "id -u": "1000",
        "awk '/^Cap(Prm|Eff|Bnd)/ {print $2}' /proc/self/status | sort -u": "0" * 16,
        "awk '$2 == \"/\" {print substr($4, 1, 2)}' /proc/mounts": "ro",
        search(theirs): "0",
        f"echo {own} > b; test $({search(own)}) -gt 0 && echo found": "found",
    }
    response = client.run("\n".join(f"run {command}" for command in wanted), harness=harness)
    outputs = [item["output"].strip() for item in items_of(response, "function_call_output")]
    assert dict(zip(wanted, outputs, strict=True)) == wanted


def test_a_docker_sandbox_has_only_loopback(client, harness, server):
    """A pod has an interface too, which its policy closes."""
    assert tool_output(client.run("run tail -n +3 /proc/net/dev | cut -d: -f1", harness=harness)).strip() == "lo"


def test_the_providers_key_is_nowhere_in_the_sandbox(client, harness, server, provider):
    response = client.run(f"run {search(provider.api_key)}; env", harness=harness)
    assert tool_output(response).startswith("0\n") and "PATH=" in tool_output(response)
    seen = json.dumps([response, server.container_of(response).attrs])
    assert provider.api_key not in seen and server.key not in seen
    assert provider.api_key in json.dumps(provider.requests[-1].headers)
