"""A chat whose requests go to two servers in turn, on PostgreSQL."""

from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from tests.chat.talk import PATH, Talk, response_id, text_in, user
from tests.support.client import eventually, ok
from tests.support.storage import Storage

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


@pytest.fixture(scope="module")
def storage():
    with Storage() as running:
        yield running


def test_a_chat_and_its_retries_go_to_either_replica(storage, start_server):
    site = storage.new_site() | {"api_key": "one-key-for-both-replicas", "reconcile_seconds": 1}
    servers = start_server(**site), start_server(**site)
    here, there = (server.client(site["api_key"]) for server in servers)
    talk = Talk(here, headers={"x-stainless-retry-count": "0"})
    body = {"model": "claude-code", "messages": [user(first := "stall 2\nwrite a kept")]}
    with pytest.raises(httpx.ReadTimeout):
        here.post(PATH, json=body, headers=talk.headers, timeout=0.1)
    eventually(lambda: servers[0].query("SELECT 1 FROM attempts"))
    talk.client, talk.headers = there, {"x-stainless-retry-count": "1"}
    talk.say(first)
    assert len(servers[0].query("SELECT 1 FROM responses")) == 1
    session, talk.headers = talk.session, {"x-stainless-retry-count": "0"}
    with talk.streaming("count 2000 slowly") as chunks:
        chunk = next(each for each in chunks if text_in([each]))
    talk.heard("count 2000 slowly", text_in([chunk]))
    talk.client = here
    assert talk.say("read a") == "kept" and talk.session == session
    assert ok(here.get(f"/v1/responses/{response_id(chunk)}"))["status"] == "cancelled"

    assert len(servers[0].query("SELECT 1 FROM attempts")) == 3
    ok(there.delete(f"/v1/sessions/{session}"))
    eventually(lambda: not servers[0].query("SELECT 1 FROM attempts UNION SELECT 1 FROM chats"))


def test_a_retry_with_no_number_gets_the_task_of_a_replica_that_has_just_died(storage, start_server):
    site = storage.new_site() | {"api_key": "one-key-for-both-replicas", "lease_seconds": 3}
    servers = start_server(**site), start_server(**site)
    here, there = (Talk(server.client(site["api_key"]), headers={"x-stainless-retry-count": "0"}) for server in servers)
    with ThreadPoolExecutor(1) as threads:
        lost = threads.submit(here.say, text := "run sleep 5\nsay once")
        eventually(lambda: servers[1].query("SELECT 1 FROM responses"))
        servers[0].kill()
        assert isinstance(lost.exception(), httpx.TransportError)
    assert there.say(text) == "once"
    assert len(servers[1].query("SELECT 1 FROM responses")) == 1
