"""Costs through the real gateway and meter, against sums that are written out here from the vendors' list prices."""

import json
from contextlib import closing, suppress
from fractions import Fraction

import httpx
import pytest

from orchestrator.gateway.prices import Prices
from orchestrator.protocol.money import cost_json
from orchestrator.settings.server import Settings
from orchestrator.store.site import Store
from orchestrator.turns.meter import Meter
from tests.support.journals import begun
from tests.unit.gateway.rig import LAST, PATHS, STREAM, FakeTurn, Rig, chunk, http, sse, until
from tests.unit.gateway.samples import REQUESTS

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("anyio_backend", ["asyncio"])]

MODELS = {
    "anthropic": ("anthropic", "claude-sonnet-4-6"),
    "responses": ("openai", "gpt-6.2-sol"),
    "chat": ("openai", "gpt-5.5"),
    "gemini": ("google", "gemini-4-hydrogen"),
}
TEXT = "x" * 400  # 100 tokens, if they have to be estimated.
# In dollars for a million tokens, times tokens: so in millionths of a dollar.
F = Fraction


def anthropic(*blocks, **more):
    usage = {"input_tokens": 1200, "cache_read_input_tokens": 50_000, "cache_creation_input_tokens": 3000} | more
    return [
        {"type": "message_start", "message": {"usage": usage | {"output_tokens": 1}}},
        {"type": "content_block_start", "index": 0, "content_block": {"type": "thinking", "thinking": ""}},
        {"type": "content_block_delta", "index": 0, "delta": {"type": "thinking_delta", "thinking": TEXT}},
        {"type": "content_block_stop", "index": 0},
        *(
            {"type": f"content_block_{edge}", "index": 1, "content_block": block}
            for block in (*blocks, {"type": "text", "text": "hello"})
            for edge in ("start", "stop")
        ),
        {
            "type": "message_delta",
            "delta": {"stop_reason": "end_turn"},
            "usage": {"output_tokens": 700, "output_tokens_details": {"thinking_tokens": 500}, "input_tokens": None},
        },
        {"type": "message_stop"},
    ]


def responses(*items, input_tokens=54_200, **more):
    usage = {
        "input_tokens": input_tokens,
        "input_tokens_details": {"cached_tokens": 50_000, "cache_write_tokens": 3000},
        "output_tokens": 700,
        "output_tokens_details": {"reasoning_tokens": 500},
    }
    return [
        {"type": "response.created", "response": {"service_tier": "auto"}},
        {"type": "response.output_item.added", "item": {"type": "message"}},
        {"type": "response.output_text.delta", "delta": TEXT},
        *({"type": "response.output_item.done", "item": item} for item in items),
        {"type": "response.completed", "response": {"usage": usage, "output": items, "service_tier": "default"} | more},
    ]


def chat(completion_tokens=700, **more):
    usage = {
        "prompt_tokens": 51_200,
        "prompt_tokens_details": {"cached_tokens": 50_000},
        "completion_tokens": completion_tokens,
        "completion_tokens_details": {"reasoning_tokens": 500},
        "total_tokens": 51_900,
    }
    return [
        {"choices": [{"delta": {"role": "assistant"}}]},
        {"choices": [{"delta": {"content": ""}}]},
        {"choices": [{"delta": {"content": TEXT}}]},
        {"choices": [{"delta": {}, "finish_reason": "stop"}]},
        {"choices": [], "usage": usage} | more,
        "[DONE]",
    ]


def gemini(queries=(), **more):
    usage = {
        "promptTokenCount": 51_200,
        "cachedContentTokenCount": 50_000,
        "candidatesTokenCount": 200,
        "thoughtsTokenCount": 500,
        "trafficType": "ON_DEMAND",
    }
    last = {"content": {"parts": []}, "finishReason": "STOP", "groundingMetadata": {"webSearchQueries": queries}}
    return [
        {"candidates": [{"content": {"parts": [{"text": ""}]}}], "usageMetadata": {"promptTokenCount": 51_200}},
        {"candidates": [{"content": {"parts": [{"text": "", "thought": True}]}}]},
        {"candidates": [{"content": {"parts": [{"text": TEXT}]}}]},
        {"candidates": [last], "usageMetadata": usage | more},
    ]


SONNET = 1200 * 3 + 50_000 * F("0.3") + 3000 * F("3.75") + 700 * 15
SOL = 1200 * 2 + 50_000 * F("0.1") + 3000 * F("2.5") + 700 * 10
GPT = 1200 * 5 + 50_000 * F("0.5") + 700 * 30
HYDROGEN = 1200 * F("1.5") + 50_000 * F("0.075") + (200 + 500) * F("7.5")
SEARCH, CODE = ({"type": "server_tool_use", "name": name} for name in ("web_search", "bash_code_execution"))


@pytest.fixture
async def cost_of(tmp_path):
    """Makes one call, and returns its turn's cost."""

    async def call(wire, reply, **prices):
        vendor, model = MODELS[wire]
        turn, journal = FakeTurn(wire, models=({"name": "m", "id": model},)), await begun(store)
        journal.plan.response["model"], name = "m", turn.offers["m"].provider
        settings = Settings(providers={name: turn.provider}, prices={name: {"list": vendor} | prices})
        meter, spending = Meter(journal, turn.offers, Prices(settings)), journal.progress.spending
        turn.reserve, turn.settle = meter.reserve, meter.settle
        await rig.upstream("provider.test", reply)
        box = await rig.sandbox(turn=turn)
        with suppress(httpx.RemoteProtocolError):
            await box.http.post(PATHS[wire], content=json.dumps(REQUESTS[wire]))
        await until(lambda: not spending.open_calls)
        return cost_json(spending.cost, spending.unpriced_calls, spending.estimated_calls)

    with closing(Store(tmp_path)) as store:
        async with Rig() as rig:
            yield call


def whole(events):
    return [STREAM, chunk(sse(*events)), LAST]


def usd(millionths):
    return float(F(millionths) / 10**6)


@pytest.mark.parametrize(
    ("wire", "events", "millionths"),
    [
        ("anthropic", anthropic(service_tier="standard", inference_geo="global"), SONNET),
        ("anthropic", anthropic(cache_creation={"ephemeral_1h_input_tokens": 1000}), SONNET + 1000 * (6 - F("3.75"))),
        ("anthropic", anthropic(SEARCH, SEARCH), SONNET + 2 * 10_000),
        ("anthropic", anthropic(SEARCH, SEARCH, server_tool_use={"web_search_requests": 1}), SONNET + 10_000),
        ("responses", responses(), SOL),
        ("responses", responses(service_tier="priority"), 2 * SOL),
        ("responses", responses(input_tokens=272_000), SOL + (272_000 - 54_200) * 2),
        ("responses", responses(input_tokens=272_001), 219_001 * 4 + 50_000 * F("0.2") + 3000 * 5 + 700 * 15),
        ("responses", responses({"type": "web_search_call"}, {"type": "file_search_call"}), SOL + 10_000 + 2500),
        ("responses", responses({"type": "web_search_call", "action": {"type": "open_page"}}), SOL),
        ("chat", chat(), GPT),
        ("chat", chat(service_tier="flex"), GPT / 2),
        ("chat", chat(completion_tokens=200), GPT),  # Some servers count reasoning only in the total.
        ("gemini", gemini(), HYDROGEN),
        ("gemini", gemini(["a", "b"]), HYDROGEN + 2 * 14_000),
        ("gemini", gemini(trafficType="ON_DEMAND_PRIORITY"), HYDROGEN * F("1.8")),
    ],
)
async def test_a_call_costs_its_list_price(cost_of, wire, events, millionths):
    assert await cost_of(wire, whole(events)) == {"usd": usd(millionths), "estimated": False}


def likely(wire):
    return len(json.dumps(REQUESTS[wire])) // 4 + 1


@pytest.mark.parametrize(
    ("wire", "events", "millionths"),
    [
        # Anthropic and Gemini have given the input by then.
        ("anthropic", anthropic(), 1200 * 3 + 50_000 * F("0.3") + 3000 * F("3.75") + 100 * 15),
        ("responses", responses(), likely("responses") * 2 + 100 * 10),
        ("chat", chat(), likely("chat") * 5 + 100 * 30),
        ("gemini", gemini(), 51_200 * F("1.5") + 100 * F("7.5")),
    ],
)
async def test_a_cut_call_costs_an_estimate(cost_of, wire, events, millionths):
    assert await cost_of(wire, [STREAM, chunk(sse(*events[:3])), None]) == {"usd": usd(millionths), "estimated": True}


@pytest.mark.parametrize(
    ("wire", "events", "counted"),
    [
        ("anthropic", anthropic(CODE), SONNET),
        ("anthropic", anthropic(inference_geo="us"), SONNET),
        ("anthropic", anthropic(speed="fast"), SONNET),
        ("responses", responses(service_tier="scale"), SOL),
        ("responses", responses({"type": "code_interpreter_call"}), SOL),
        ("gemini", gemini(trafficType="PROVISIONED_THROUGHPUT"), HYDROGEN),
    ],
)
async def test_what_the_list_lacks_makes_the_cost_unknown(cost_of, wire, events, counted):
    assert await cost_of(wire, whole(events)) == {"usd": None, "estimated": False, "counted_usd": usd(counted)}


async def test_the_operator_can_discount_a_list_and_price_a_tool(cost_of):
    cost = await cost_of("anthropic", whole(anthropic(CODE, SEARCH)), factor="0.9", tools={"code_execution": 0.05})
    assert cost["usd"] == usd((SONNET + 10_000) * F("0.9") + 50_000)


@pytest.mark.parametrize(
    ("rates", "millionths"),
    [
        ({"input": 1, "output": 4}, 54_200 * 1 + 700 * 4),
        ({"input": 1, "output": 4, "cache_read": 0.07, "cache_write": 2}, 1200 + 50_000 * F("0.07") + 6000 + 2800),
        ({"input": 1, "output": 4, "long": {"above": 54_199, "input": 2, "output": 6}}, 54_200 * 2 + 700 * 6),
        ({"input": 0, "output": 0}, 0),
        ({"input": 0, "output": "0.000000001"}, F("0.001")),  # Rounded up to a billionth of a dollar.
    ],
)
async def test_the_operators_rates_hold_on_any_tier(cost_of, rates, millionths):
    cost = await cost_of("responses", whole(responses(service_tier="scale")), factor=2, models={"m": rates})
    assert cost["usd"] == usd(millionths)


async def test_a_call_that_is_turned_down_costs_nothing(cost_of):
    assert await cost_of("chat", http(400, {"error": {"message": "no"}}), list=None) == {"usd": 0, "estimated": False}
