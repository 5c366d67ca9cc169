from tests.support.client import Client, ok, refusal


def begin(server, way="browser"):
    with Client(server.url) as stranger:
        return ok(stranger.post(f"/v1/sign-in/{way}", json={"provider": "company"}))


def finish(server, flow, returned=None, provider="company"):
    with Client(server.url) as stranger:
        body = {"provider": provider, "flow": flow["flow"], "returned": returned or {}}
        return stranger.post("/v1/sign-in/finish", json=body)


def sign_in(server, company, account):
    """The server's last answer in a code flow."""
    flow = begin(server)
    return finish(server, flow, company.log_in(flow["url"], account))


def ask_who(server, key):
    with server.client(key) as client:
        return client.get("/v1/me")


def who(server, key):
    me = ok(ask_who(server, key))
    return me["tenant"], me["user"], me["role"]


def reason(reply):
    return refusal(reply, 401, "invalid_credential")["message"]
