"""A real open model, on llama.cpp's server."""

import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from tests.providers.outside import TOOLS, running
from tests.support.client import items_of, text_of
from tests.support.server import free_port
from tests.testbed.programs import FOLDER, installing, program, python_programs

pytestmark = [pytest.mark.slow, pytest.mark.timeout(3600)]

MODEL, REVISION = "HuggingFaceTB/SmolLM2-1.7B-Instruct", "31b70e2e869a7173562077fd711b654946d38674"
KEY = "made-up-llama-key-0123456789"


def llama(name):
    return program("llama.cpp", name, build="cpu*")


def weights():
    """A download of 3.4 GB, once. It is kept in 8 bits."""
    path = FOLDER / f"smollm2-{REVISION[:8]}-q8_0.gguf"
    quantize, python = llama("llama-quantize"), python_programs(TOOLS / "conversion.txt") / "python"
    with installing(), TemporaryDirectory(dir=FOLDER) as scratch:
        if not path.exists():
            whole, small = Path(scratch, "whole.gguf"), Path(scratch, "small.gguf")
            subprocess.run(["nice", python, TOOLS / "to_gguf.py", MODEL, REVISION, whole], check=True)
            subprocess.run(["nice", quantize, whole, small, "Q8_0"], check=True)
            small.rename(path)
    return path


@pytest.fixture
def llama_url(tmp_path):
    port = free_port()
    command = ["nice", llama("llama-server"), "--model", weights(), "--alias", "smollm2", "--ctx-size", 8192]
    command += ["--host", "127.0.0.1", "--port", port, "--api-key", KEY, "--offline", "--parallel", 1]
    command += ["--jinja", "--chat-template-file", TOOLS / "smollm2.jinja", "--seed", 1, "--temp", 0]
    with running(command, tmp_path, f"http://127.0.0.1:{port}/health"):
        yield f"http://127.0.0.1:{port}/v1"


def test_an_open_model_writes_a_file_with_a_tool(start_server, llama_url):
    toml = f"""
        gateway.silence_seconds = 1200
        [providers.local]
        wires = ["chat"]
        base_url = "{llama_url}"
        api_key = "{KEY}"
        models = [{{ name = "smollm2", context_window = 8192 }}]
    """
    with start_server(toml).client(timeout=1800) as client:
        harness = client.new_harness("goose", disabled_tools=["shell", "edit", "tree", "load_skill", "ask_user"])
        task = 'Write a file with the path "hello.txt" and the content "Hello, Fumehood".'
        response = client.run(task, harness=harness, model="smollm2", max_step=3, max_output_tokens=400)
        print(response["output"], response["usage"])
        assert items_of(response, "function_call")[0]["name"] == "write"
        assert client.download(client.files(response)["hello.txt"]).strip() == b"Hello, Fumehood"
        assert text_of(response) and response["usage"]["output_tokens"]
