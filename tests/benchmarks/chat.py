"""First text over Chat Completions. Here the baseline is the same follow-up over UHP, on the same server."""

import json
import time
from itertools import count

from tests.benchmarks.timing import PROMPT, delete, settle, timed_task

TARGET = 1.1
LONG = 200
# Lines that the scripted model passes over, so that a history has a usual size: 200 KB at the last message.
MESSAGE = f"{PROMPT}\n{'Some more words. ' * 55}"
_chats = count()


class Chat:
    def __init__(self, client, harness):
        self._client = client
        self._body = {"model": harness, "stream": True, "user": f"dev-{next(_chats)}", "messages": []}
        self.response = None

    def say(self):
        """Returns the seconds to its first text."""
        messages, texts, first_text = self._body["messages"], [], None
        messages.append({"role": "user", "content": MESSAGE})
        body = json.dumps(self._body).encode()
        start = time.perf_counter()
        with self._client.stream("POST", "/v1/chat/completions", content=body) as reply:
            assert reply.status_code == 200, reply.read()
            for chunk in (json.loads(line[5:]) for line in reply.iter_lines() if line.startswith("data: {")):
                if text := chunk["choices"][0]["delta"].get("content"):
                    first_text = first_text or time.perf_counter() - start
                    texts.append(text)
        earlier, self.response = self.response, chunk["fumehood_response"]
        assert not earlier or earlier["metadata"]["session_id"] == self.response["metadata"]["session_id"]
        messages.append({"role": "assistant", "content": "".join(texts)})
        return first_text


def chat(start_server, baseline, base, rounds, add):
    def compare(name, ours, last):
        settle()
        first_text = ours.say()
        settle()
        last = timed_task(client, MESSAGE, after=last.response)
        add(f"Chat against UHP, {name}: first text", TARGET, first_text, last.first_text)
        return last

    with start_server(pool__size=0) as server, server.client() as client:
        harness = client.ready_made(base)
        for _ in range(min(rounds, 15)):
            (ours := Chat(client, harness)).say()
            delete(client, ours, compare("message 2", ours, timed_task(client, MESSAGE, harness)))
        (ours := Chat(client, harness)).say()
        last = timed_task(client, MESSAGE, harness)
        for _ in range(LONG - 2):
            ours.say()
            last = timed_task(client, MESSAGE, after=last.response)
        for _ in range(rounds):
            last = compare(f"from message {LONG}", ours, last)
