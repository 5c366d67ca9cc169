"""Planted credentials are used, echoed by the mocks that receive them, and then looked for everywhere."""

import base64
import json
import secrets

from starlette.responses import JSONResponse, Response

from tests.security.scripts import model_call, run
from tests.support import upstreams
from tests.support.client import ok, session_of, tool_output
from tests.support.provider import ScriptedProvider

# Whatever the agent could read is put in its workspace, so that it is in a checkpoint and a download too.
GATHER = """
    env > found
    cat /proc/[0-9]*/environ /proc/[0-9]*/cmdline >> found 2>/dev/null
    find ~ /tmp /etc/hosts /etc/resolv.conf -type f -size -2M -exec cat {} + >> found
"""


def echoing_provider():
    def respond(request):
        error = {
            "type": "error",
            "error": {"type": "invalid_request_error", "message": f"Sent: {dict(request.headers)}"},
        }
        failure = request.url.path.split("/")[1]
        if failure == "stream":
            return Response(f"event: error\ndata: {json.dumps(error)}\n\n", media_type="text/event-stream")
        return JSONResponse(error, int(failure))

    return upstreams.serving(upstreams.site(respond))


def test_no_credential_is_found_anywhere(start_server):
    names = ("provider", "echoed", "header", "mcp", "wrong-mcp", "index")
    planted = {name: f"planted-{name}-{secrets.token_hex(12)}" for name in names}
    planted["index-login"] = base64.b64encode(f"reader:{planted['index']}".encode()).decode()
    failures = ("400", "401", "500", "stream")
    with (
        ScriptedProvider(planted["provider"]) as provider,
        echoing_provider() as echoing,
        upstreams.mcp_server(authorization=f"Bearer {planted['mcp']}") as mcp,
        upstreams.python_index(authorization="another login") as index,
    ):
        toml = f"""
            [gateway]
            provider_retries = 0
            [egress.default]
            mcp_hosts = ["127.0.0.1:{mcp.port}"]
            private_addresses = ["127.0.0.1"]
            python_index = "http://reader:{planted["index"]}@127.0.0.1:{index.port}/simple"
        """
        for failure in failures:
            toml += f"""
                [providers.fails-{failure}]
                wires = ["anthropic"]
                base_url = "{echoing.url}/{failure}"
                models = ["fails-{failure}"]
                api_key = "{planted["echoed"]}"
                headers = {{ x-organisation = "{planted["header"]}" }}
            """
        server = start_server(toml, provider=provider)
        planted |= {"settings key": server.key, "stored key": server.new_key("default")}
        places = {}
        with server.client(planted["stored key"]) as api:
            servers = [{"name": name, "url": mcp.url, "auth": planted[name]} for name in ("mcp", "wrong-mcp")]
            harness = api.new_harness("claude-code", mcp_servers=servers, default_model="claude-sonnet-4-6")
            script = f"{GATHER}\ncurl -sSi {index.url}/demo-tool/ | tee -a found\n{model_call('say hi')}"
            turns = [api.run(f"call mcp__leak\n{run(script)}", harness=harness)]
            assert "you sent [redacted]" in tool_output(turns[0])
            places["download"] = api.download(api.files(turns[0])["found"])
            assert b"ANTHROPIC_API_KEY=placeholder" in places["download"]
            for failure in failures:
                turns.append(api.run("say hello", after=turns[-1], model=f"fails-{failure}", status="failed"))
                assert turns[-1]["error"]["code"] == "provider_error"
            assert "[redacted]" in turns[1]["error"]["message"]

            container = server.container_of(turns[-1])
            places["container"] = container.exec_run("tar c /workspace /home/agent /tmp", stderr=False).output
            assert b"say hello" in places["container"]
            places["container's settings"] = json.dumps(container.attrs).encode()
            session = f"/v1/sessions/{session_of(turns[0])}"
            paths = ["/v1/harnesses", f"/v1/harnesses/{harness}/plugin", session, f"{session}/audit", "/v1/audit"]
            paths += [f"/v1/responses/{turn['id']}{view}" for turn in turns for view in ("", "?stream=true")]
            places |= {path: api.get(path).raise_for_status().content for path in paths}
        with server.client() as api:
            ok(api.get("/v1/harnesses"))

    # The search means something only if each secret was really sent.
    sent = str([provider.requests, echoing.requests, mcp.requests, index.requests])
    assert [name for name in planted if planted[name] not in sent] == ["index", "settings key", "stored key"]
    places["model requests"] = str([request.body for request in provider.requests]).encode()
    server.kill()  # Leaves the database's write-ahead log in place.
    places["log"] = server.log.encode()
    places |= {str(path): path.read_bytes() for path in server.data.rglob("*") if path.is_file()}
    assert any(b"ANTHROPIC_API_KEY=placeholder" in data for place, data in places.items() if "blobs" in place)
    assert [(name, place) for name in planted for place in places if planted[name].encode() in places[place]] == []
