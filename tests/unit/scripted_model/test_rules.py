"""What each vendor refuses, and that replies have the shapes of the vendors' SDKs."""

import anthropic.types.beta
import httpx
import openai.types.chat
import openai.types.responses
import pytest
from google.genai import types as google
from pydantic import TypeAdapter

from orchestrator.scripted_model import shapes
from orchestrator.scripted_model.vendors import betas
from tests.support.provider import ScriptedProvider
from tests.unit.scripted_model import sdk_shapes
from tests.unit.scripted_model.test_bad_days import by_wire, history, with_tool
from tests.unit.scripted_model.test_wires import KEY, SCHEMA, WIRES, events, request

WHOLE = {
    "anthropic": anthropic.types.beta.BetaMessage,
    "responses": openai.types.responses.Response,
    "chat": openai.types.chat.ChatCompletion,
    "gemini": google.GenerateContentResponse,
}
EVENT = {
    "anthropic": anthropic.types.beta.BetaRawMessageStreamEvent,
    "responses": openai.types.responses.ResponseStreamEvent,
    "chat": openai.types.chat.ChatCompletionChunk,
    "gemini": google.GenerateContentResponse,
}
REASONS = {
    "anthropic": sdk_shapes.literals(anthropic.types.beta.BetaStopReason),
    "responses": [
        *sdk_shapes.literals(openai.types.responses.response.IncompleteDetails.model_fields["reason"].annotation),
        *shapes.table()["response errors"],
    ],
    "chat": sdk_shapes.literals(openai.types.chat.chat_completion.Choice.model_fields["finish_reason"].annotation),
    "gemini": [*google.FinishReason.__members__, *(f"blockReason:{name}" for name in google.BlockedReason.__members__)],
}


@pytest.fixture(scope="module")
def http():
    with ScriptedProvider(KEY) as provider, httpx.Client(base_url=provider.url, trust_env=False) as client:
        yield client


def amended(call, *, model=None, headers=(), **fields):
    if model and "contents" in call["json"]:
        call = call | {"url": call["url"].replace("/m:", f"/{model}:")}
    elif model:
        fields["model"] = model
    return call | {"json": call["json"] | fields, "headers": call["headers"] | dict(headers)}


def refused(http, call, status=400):
    response = http.post(**call)
    assert response.status_code == status, response.text
    return response.json()["error"]["message"]


def accepted(http, call):
    response = http.post(**call)
    assert response.status_code == 200, response.text
    return response.json()


def tool_round(http, wire, model=None):
    """The request that follows reasoning and a call. Its history ends with the call and then its result."""
    call = amended(with_tool(wire, "bash", prompt="think so\nrun ls"), model=model)
    reply = accepted(http, call)
    if wire == "anthropic":
        result = {"type": "tool_result", "tool_use_id": reply["content"][-1]["id"], "content": "a"}
        more = [{"role": "assistant", "content": reply["content"]}, {"role": "user", "content": [result]}]
    elif wire == "responses":
        result = {"type": "function_call_output", "call_id": reply["output"][-1]["call_id"], "output": "a"}
        more = [*reply["output"], result]
    elif wire == "chat":
        message = reply["choices"][0]["message"]
        more = [message, {"role": "tool", "tool_call_id": message["tool_calls"][0]["id"], "content": "a"}]
    else:
        result = {"functionResponse": {"name": "bash", "response": {"output": "a"}}}
        more = [reply["candidates"][0]["content"], {"role": "user", "parts": [result]}]
    history(call).extend(more)
    accepted(http, call)
    return call


def test_the_shapes_are_those_of_the_installed_sdks():
    is_current = shapes.FILE.read_text() == sdk_shapes.derive()
    assert is_current, f"shapes.json is stale: run `python -m {sdk_shapes.__name__}`"


def test_each_beta_opens_parts_that_exist():
    for beta, parts in betas.OPENS.items():
        assert any(known.startswith(f"{beta}-20") for known in (*shapes.table()["betas"], *betas.CLAUDE_CODE))
        for part in parts:
            name, _, rest = part.partition(".")
            field, _, literal = rest.partition("=")
            assert shapes.table()[name] and (not field or shapes.table()[name][field])
            assert not literal or f"={literal}" in shapes.table()[name][field]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("wire", WIRES)
def test_replies_parse_with_the_sdks_types_whatever_their_end(http, wire):
    event = TypeAdapter(EVENT[wire])
    endings = {f"stop {reason}": reason.removeprefix("blockReason:") for reason in REASONS[wire]}
    for ending, reason in (endings | {"run ls": "bash"}).items():
        call = with_tool(wire, "bash", prompt=f"think so\nsay one two\n{ending}")
        whole = WHOLE[wire].model_validate_json(http.post(**call).text)
        assert f'"{reason}"' in whole.model_dump_json()
        streamed = request(wire, "", stream=True)
        call = call | {"url": streamed["url"]} if wire == "gemini" else amended(call, stream=True)
        assert [event.validate_python(each) for each in events(http.post(**call))]


@pytest.mark.parametrize(
    ("wire", "words"),
    by_wire("odd: Extra inputs are not permitted", *["Unknown parameter: 'odd'."] * 2, 'Unknown name "odd"'),
)
def test_an_unknown_field_is_refused(http, wire, words):
    assert words in refused(http, amended(request(wire, "say hi"), odd=1))


@pytest.mark.parametrize(
    ("wire", "content", "words"),
    [
        ("anthropic", [{"type": "text", "text": "a", "odd": 1}], "messages.0.content.0.odd: Extra inputs"),
        ("anthropic", [{"type": "odd"}], "messages.0.content.0: Input tag 'odd'"),
        ("anthropic", [{"type": "text"}], "messages.0.content.0.text: Field required"),
        ("anthropic", [{"type": "text", "text": 1}], "Input should be a valid string"),
        ("anthropic", [{"type": "text", "text": ""}], "text content blocks must be non-empty"),
        ("anthropic", [], "must have non-empty content"),
        ("anthropic", [{"type": "text", "text": "a", "cache_control": {"type": "ephemeral"}}] * 5, "Found 5"),
        ("responses", [{"type": "input_text", "text": "a", "odd": 1}], "'input[0].content[0].odd'"),
        ("responses", [{"type": "text", "text": "a"}], "Invalid value: 'text'. Supported values are: 'input_"),
        ("chat", [{"type": "odd"}], "Invalid value: 'odd'"),
        ("gemini", [{"text": "a", "odd": 1}], "Unknown name \"odd\" at 'contents[0].parts[0]'"),
        ("gemini", [], "parts must not be empty"),
    ],
)
def test_content_is_held_to_its_type(http, wire, content, words):
    call = request(wire, "")
    history(call)[0]["parts" if wire == "gemini" else "content"] = content
    assert words in refused(http, call)


def test_a_beta_must_exist_and_its_content_needs_it(http):
    call = request("anthropic", "say hi")
    assert "`odd-2026-01-01` for the" in refused(http, amended(call, headers={"anthropic-beta": "odd-2026-01-01"}))
    tool = {"type": "tool_definition", "definition": {"name": "late", "input_schema": SCHEMA}}
    history(call).append({"role": "system", "content": [{"type": "tool_addition", "tool": tool}]})
    assert "tag 'tool_addition'" in refused(http, call)
    changes = {"anthropic-beta": "mid-conversation-tool-changes-2026-07-01"}
    assert "tag 'tool_definition'" in refused(http, amended(call, headers=changes))
    accepted(http, amended(call, headers={"anthropic-beta": "claude-code-20250219, inline-tools-2026-09-15"}))


@pytest.mark.parametrize(
    ("wire", "changes", "words"),
    [
        ("anthropic", {"context_management": {"edits": []}}, "context_management: Extra inputs"),
        ("anthropic", {"thinking": {"type": "adaptive", "display": "updates"}}, "display: Input should be"),
        ("anthropic", {"temperature": 1, "headers": {"anthropic-version": "2026-10-21"}}, "temperature: Extra"),
        ("anthropic", {"thinking": {"type": "enabled", "budget_tokens": 2000}}, "must be greater than `thinking"),
        ("anthropic", {"model": "claude-haiku-4-5", "max_tokens": 64001}, "64001 > 64000"),
        ("anthropic", {"model": "claude-haiku-4-5", "output_config": {"effort": "low"}}, "the effort parameter"),
        ("anthropic", {"model": "claude-sonnet-4-6", "output_config": {"effort": "xhigh"}}, "effort level 'xhigh'"),
        ("responses", {"model": "gpt-6.2-sol", "reasoning": {"effort": "none"}}, "Unsupported value: 'none'"),
        ("responses", {"max_output_tokens": 15}, "Expected a value >= 16"),
        ("chat", {"model": "gpt-6.2-sol"}, "tools are not supported for gpt-6.2-sol"),
        ("chat", {"model": "gpt-5.5", "max_tokens": 10}, "Use 'max_completion_tokens' instead"),
        ("chat", {"model": "gpt-5.5", "reasoning_effort": "low"}, "Function tools with reasoning_effort"),
        ("chat", {"model": "gpt-5.5", "reasoning_effort": "max", "tools": None}, "Unsupported value: 'max'"),
        ("chat", {"stream_options": {"include_usage": True}}, "only allowed when 'stream'"),
        (
            "gemini",
            {"model": "gemini-3.8-flash", "generationConfig": {"thinkingConfig": {"thinkingLevel": "MINIMAL"}}},
            "Thinking level MINIMAL",
        ),
    ],
)
def test_a_setting_that_the_model_or_version_lacks_is_refused(http, wire, changes, words):
    assert words in refused(http, amended(with_tool(wire, "bash"), **changes))


def test_the_same_models_take_what_they_do_support(http):
    accepted(http, amended(with_tool("chat", "bash"), model="gpt-5.5", reasoning_effort="none"))
    accepted(http, amended(request("chat", "say hi"), model="gpt-6.2-sol", reasoning_effort="max"))
    accepted(http, amended(with_tool("responses", "bash"), model="gpt-6.2-sol", reasoning={"effort": "max"}))
    accepted(http, amended(request("anthropic", "say hi"), temperature=1, output_config={"effort": "xhigh"}))


def test_a_retired_model_is_not_found(http):
    assert "no longer available" in refused(http, amended(request("gemini", "say hi"), model="gemini-2.5-pro"), 404)


@pytest.mark.parametrize(
    ("schema", "refusers"),
    [
        ({"properties": {}}, "anthropic responses chat"),
        ({"type": "object", "anyOf": [{"required": ["a"]}]}, "anthropic responses chat"),
        ({"type": "object", "properties": {"a": {"type": "str"}}}, "anthropic responses chat"),
        ({"type": "object", "properties": {"a": {"type": "string", "required": True}}}, "anthropic responses chat"),
        ({"type": "object", "properties": {"a": {"type": "array"}}}, "responses chat"),
        ({"type": "object", "properties": {"a[]": {"type": "string"}}}, "anthropic"),
        ({"type": "object", "properties": {"type": {"anyOf": [{"type": ["string", "null"]}]}}}, ""),
    ],
)
def test_tool_schemas_follow_each_vendors_rules(http, schema, refusers):
    assert [wire for wire in WIRES if http.post(**with_tool(wire, "t", schema)).is_error] == refusers.split()


def test_geminis_own_schema_form_is_a_subset(http):
    tools = [{"functionDeclarations": [{"name": "t", "parameters": SCHEMA | {"$schema": "draft"}}]}]
    assert 'Unknown name "$schema"' in refused(http, amended(request("gemini", "say hi"), tools=tools))


@pytest.mark.parametrize(
    ("wire", "words"),
    by_wire("without `tool_result`", "No tool output found", "must be followed by tool", "number of function response"),
)
def test_a_call_needs_its_result(http, wire, words):
    call = tool_round(http, wire)
    history(call)[-1] = history(call)[0]
    assert words in refused(http, call)


@pytest.mark.parametrize(
    ("wire", "words"),
    by_wire("unexpected `tool_use_id`", "No tool call found", "must be a response to", "immediately after a function"),
)
def test_a_result_needs_its_call(http, wire, words):
    call = tool_round(http, wire)
    del history(call)[-2]
    assert words in refused(http, call)


def test_thinking_must_come_back_unchanged(http):
    call = tool_round(http, "anthropic")
    accepted(http, amended(call, system="Another prompt."))
    history(call)[1]["content"][0]["thinking"] += "!"
    assert refused(http, call) == "messages.1.content.0: Invalid `signature` in `thinking` block"


def test_newer_models_bind_thinking_to_all_before_it(http):
    call = tool_round(http, "anthropic", "claude-opus-5-6")
    for changed in (amended(call, system="Another prompt."), amended(call, tools=[])):
        assert "bound to a different conversation" in refused(http, changed)
    thinking = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
    beta = {"anthropic-beta": "thinking-binding-controls-2026-08-01"}
    accepted(http, amended(call, tools=[], thinking=thinking, headers=beta))


def test_encrypted_reasoning_must_come_back_unchanged(http):
    call = tool_round(http, "responses")
    history(call)[1]["encrypted_content"] += "A"
    assert "could not be verified" in refused(http, call)
    del history(call)[1]["encrypted_content"]
    assert "not persisted" in refused(http, call, 404)


def test_a_call_in_this_turn_needs_its_thought_signature(http):
    call = tool_round(http, "gemini")
    part = history(call)[1]["parts"][-1]
    part["thoughtSignature"] += "A"
    assert "Corrupted" in refused(http, call)
    part["thoughtSignature"] = "skip_thought_signature_validator"
    accepted(http, call)
    del part["thoughtSignature"]
    assert "missing a thought_signature" in refused(http, call)
    history(call).append(history(call)[0])
    accepted(http, call)


def test_mistral_refuses_the_fields_that_it_lacks_and_reports_usage_unasked(http):
    call = amended(request("chat", "think so\nsay hi", stream=True), model="mistral-large", store=False)
    response = http.post(**call)
    assert response.status_code == 422
    assert [(each["type"], *each["loc"]) for each in response.json()["message"]["detail"]] == [
        ("extra_forbidden", "body", "max_completion_tokens"),
        ("extra_forbidden", "body", "store"),
    ]
    del call["json"]["store"], call["json"]["max_completion_tokens"]
    response = http.post(**call)
    assert events(response)[-1]["usage"]["prompt_tokens"]
    assert "reasoning_content" not in response.text


def test_geminis_chat_endpoint_refuses_store(http):
    call = amended(request("chat", "say hi"), model="gemini-3.8-flash")
    accepted(http, call)
    assert 'Unknown name "store"' in http.post(**amended(call, store=False)).json()[0]["error"]["message"]


def test_an_account_can_lack_verification_or_a_workspace():
    with (
        ScriptedProvider(KEY, verified=False, workspace_id="wrkspc_1") as provider,
        httpx.Client(base_url=provider.url, trust_env=False) as http,
    ):
        call = request("responses", "say hi")
        accepted(http, amended(call, reasoning={"effort": "low"}))
        assert "must be verified" in refused(http, amended(call, reasoning={"summary": "auto"}))
        call = request("anthropic", "say hi")
        assert "is required" in refused(http, call)
        assert "must be a valid" in refused(http, amended(call, headers={"anthropic-workspace-id": "other"}))
        accepted(http, amended(call, headers={"anthropic-workspace-id": "wrkspc_1"}))
