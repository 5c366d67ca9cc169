import secrets

import pytest

from tests.conformance.target import scripted_server
from tests.support.client import ok, refusal


@pytest.mark.slow
def test_the_target_answers_the_steps_of_en_09(tmp_path):
    with scripted_server(tmp_path, None) as server, server.client() as client:

        def check(manager, spec):
            return client.get("/v1/environments/packages/check", params={"manager": manager, "spec": spec})

        asked = {"object": "environment.package", "manager": "pip", "name": "pip", "spec": "pip"}
        assert ok(check("pip", "pip")) == asked | {"exists": True, "latest": "1.0", "version": ""}
        assert ok(check("pip", f"no-such-package-{secrets.token_hex(6)}"))["exists"] is False
        refusal(check("cargo", "serde"), 400, "environment_invalid")
