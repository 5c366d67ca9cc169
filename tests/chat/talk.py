"""A chat as an application holds it: a list of messages, sent whole each time."""

import json
import secrets
from contextlib import contextmanager

from tests.support.client import ok

PATH = "/v1/chat/completions"


def unique():
    """A line that the scripted model passes over, so that no other test's chat looks the same."""
    return f"This is {secrets.token_hex(8)}.\n"


def user(content):
    return {"role": "user", "content": content}


def text_in(chunks, field="content"):
    return "".join(choice["delta"].get(field, "") for chunk in chunks for choice in chunk.get("choices", ()))


class Talk:
    def __init__(self, client, model="claude-code", messages=(), headers=None, **fields):
        self.client, self.messages, self.headers = client, list(messages), headers or {}
        self.fields = {"model": model} | fields

    def fork(self, keep=None, **changes):
        return Talk(self.client, **{"messages": self.messages[:keep], "headers": self.headers} | self.fields | changes)

    def post(self, content, **fields):
        body = self.fields | fields | {"messages": [*self.messages, user(content)]}
        return self.client.post(PATH, json=body, headers=self.headers)

    def say(self, content, **fields):
        self.last = ok(self.post(content, **fields))
        return self.heard(content, self.last["choices"][0]["message"]["content"], self.last)

    def heard(self, content, answer, facts=None):
        self.messages += [user(content), {"role": "assistant", "content": answer}]
        if facts:
            self.response = facts["fumehood_response"]
            self.session = self.response["metadata"]["session_id"]
        return answer

    @contextmanager
    def streaming(self, content, **fields):
        body = self.fields | fields | {"messages": [*self.messages, user(content)], "stream": True}
        with self.client.stream("POST", PATH, json=body, headers=self.headers) as reply:
            assert reply.status_code == 200, reply.read()
            lines = (line.removeprefix("data: ") for line in reply.iter_lines() if line)
            yield ({"done": True} if line == "[DONE]" else json.loads(line) for line in lines)

    def stream(self, content, **fields):
        with self.streaming(content, **fields) as chunks:
            chunks = list(chunks)
        self.heard(content, text_in(chunks), next((each for each in chunks if "fumehood_response" in each), None))
        return chunks


def response_id(chunk):
    return chunk["id"].replace("chatcmpl-", "resp_")
