"""S3 through the SDK's credential chain. Its metadata look-up is off, and every address is a mock's."""

import json
import sys
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from orchestrator.settings.storage import StorageSettings
from orchestrator.store.bucket import Bucket
from orchestrator.store.database import StoreError, StoreOutage
from tests.store.test_settings import WHOLE
from tests.store.test_shared import answers
from tests.support.clouds.aws import Bedrock
from tests.support.clouds.front import no_ambient_credentials

pytestmark = pytest.mark.slow

CHAIN = {"s3_access_key": None, "s3_secret_key": None, "s3_default_credentials": True}


@pytest.fixture(autouse=True)
def _nothing_of_this_machine(monkeypatch, tmp_path):
    no_ambient_credentials(monkeypatch, tmp_path)


@pytest.fixture
def aws(tmp_path, monkeypatch):
    """STS, which knows the keys that it has issued."""
    with Bedrock(tmp_path, []) as running:
        monkeypatch.setenv("AWS_CA_BUNDLE", str(running.ca_file))
        yield running


@pytest.fixture
def url(aws):
    """An S3 whose every object holds the id of the key that asks for it, and EKS Pod Identity's agent."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = 403, "<Error><Code>InvalidToken</Code></Error>"
            authorization, token = self.headers.get("authorization", ""), self.headers.get("x-amz-security-token")
            key = authorization.partition("Credential=")[2].partition("/")[0]
            if (self.path, authorization) == ("/v1/credentials", aws.pod_token):
                session = aws.new_session()
                status, body = 200, json.dumps(session | {"Token": session["SessionToken"]})
            elif key in aws.keys and aws.keys[key][1] == token and not (token and aws.has_expired(token)):
                status, body = 200, key
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@contextmanager
def bucket_at(url, **changes):
    settings = StorageSettings(**WHOLE | CHAIN | {"s3_url": url, "s3_region": "eu-central-1"} | changes)
    with closing(Bucket(settings)) as bucket:
        yield bucket


@pytest.fixture(params=["service-account", "pod-identity"])
def token_file(request, aws, url, tmp_path, monkeypatch):
    """Sets what EKS gives a pod."""
    (file := tmp_path / "token").write_text(aws.pod_token)
    agent = {
        "AWS_CONTAINER_CREDENTIALS_FULL_URI": f"{url}/v1/credentials",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": file,
    }
    for name, value in (aws.pod_identity(file) if request.param == "service-account" else agent).items():
        monkeypatch.setenv(name, str(value))
    return file


def test_a_pods_role_is_used_and_kept(aws, url, token_file):
    with bucket_at(url) as bucket:
        assert bucket.get("key", 0, 99) == bucket.get("key", 0, 99) != aws.user[0].encode()
    assert len(aws.tokens) == 1


def test_credentials_are_renewed_and_a_failure_to_is_an_outage(aws, url, token_file):
    aws.lifetime = 60  # The SDK renews ten minutes ahead.
    with bucket_at(url) as bucket:
        first = bucket.get("key", 0, 99)
        aws.expire()
        assert bucket.get("key", 0, 99) != first
        aws.expire()
        token_file.unlink()
        with pytest.raises(StoreOutage):  # Not `FileNotFoundError`, which would say that the object is missing.
            bucket.get("key", 0, 99)


def test_the_chain_is_not_asked_unless_the_settings_say_so(aws, url, token_file):
    keys = {"s3_access_key": aws.user[0], "s3_secret_key": aws.user[1], "s3_default_credentials": False}
    with bucket_at(url, **keys) as bucket:
        assert bucket.get("key", 0, 99) == aws.user[0].encode()
    assert not aws.tokens


def test_a_profile_may_assume_a_role_but_not_move_the_bucket(aws, url, monkeypatch):
    monkeypatch.setenv("AWS_PROFILE", aws.identity()["profile"])  # It names another endpoint.
    with bucket_at(url) as bucket:
        assert bucket.get("key", 0, 99).startswith(b"ASIA")


def test_a_token_that_is_refused_stops_the_start_and_is_not_shown(aws, url, token_file):
    token_file.write_text("made-up-stale-token")
    with pytest.raises(StoreError, match=r"storage\.s3_default_credentials") as refusal, bucket_at(url):
        pass
    assert "stale-token" not in str(refusal.value)


@pytest.mark.parametrize(
    ("variables", "cause"),
    [({}, "Unable to locate"), ({"AWS_PROFILE": "absent"}, "absent"), ({"AWS_ACCESS_KEY_ID": "id"}, "SECRET_ACCESS")],
)
def test_a_chain_that_finds_nothing_says_why(url, monkeypatch, variables, cause):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(StoreError, match=rf"storage\.s3_default_credentials.*{cause}"), bucket_at(url):
        pass


def test_a_real_store_takes_what_a_helper_program_gives(storage, open_site, tmp_path):
    keys = {"Version": 1, "AccessKeyId": storage.s3.access_key, "SecretAccessKey": storage.s3.secret_key}
    (tmp_path / "helper.py").write_text(f"print({json.dumps(keys)!r})")
    (tmp_path / ".aws").mkdir()
    (tmp_path / ".aws/config").write_text(f"[default]\ncredential_process = {sys.executable} {tmp_path}/helper.py\n")
    store = open_site(storage.new_site() | {f"storage__{name}": value for name, value in CHAIN.items()})
    large = bytes(range(256)) * 70_000  # In several parts.
    assert answers(store) and store.blobs.get("owner", store.blobs.put("owner", large), 0, len(large)) == large
