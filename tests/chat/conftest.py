import openai
import pytest


@pytest.fixture
def sdk(server):
    http = openai.DefaultHttpxClient(trust_env=False)
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key=server.key, http_client=http) as connected:
        yield connected
