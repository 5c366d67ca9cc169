"""One model's price, worked out by genai-prices from the data that it ships. Nothing is fetched."""

import copy
import math
import re
import runpy
import threading
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from urllib.parse import urlsplit

import structlog
from genai_prices import types

from orchestrator.gateway.extras import Extras
from orchestrator.gateway.interface import Usage
from orchestrator.settings.money import BILLION, ModelRates, PaidTool, ProviderPrices

log = structlog.get_logger()

Listing = tuple[str, str]  # A list's name or a provider's URL, and a model.

_TOOL_KEYS = {"web_search": "web_searches_kcount", "file_search": "storage_searches_kcount"}
# A model with one of these bills for something that the gateway does not count.
_UNCOUNTED = ("input_image_mtok", "input_video_mtok", "output_image_mtok", "output_audio_mtok", "output_citation_mtok")
_SEARCHES_UNASKED = re.compile(r"-search\b")
LISTED: dict[Listing, types.ModelInfo | None] = {}
_looking_up = threading.Lock()


@dataclass(frozen=True)
class Tariff:
    """Its answers are in billionths of a dollar."""

    model: types.ModelInfo
    tools: dict[PaidTool, Decimal]
    factor: Decimal | None = None  # Of a list price. The operator's own rates hold on any terms.
    may_choose_tier: bool = False
    at: datetime = field(default_factory=lambda: datetime.fromtimestamp(time.time(), UTC))

    def cost(self, usage: Usage, extras: Extras) -> tuple[int, bool]:
        """Rounded up, and whether that is the whole cost. If not, it has standard rates and no unpriced tool."""
        standard, terms = self.model.get_prices(self.at), extras.terms if self.factor else {}
        is_known = all(self.model.get_prices(self.at, {name: word}) != standard for name, word in terms.items())
        prices = self.model.get_prices(self.at, terms)
        plain = {
            "input_tokens": max(usage.input_tokens, usage.cache_read_tokens + usage.cache_write_tokens),
            "cache_read_tokens": usage.cache_read_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
            "output_tokens": usage.output_tokens,
        }
        finer = {
            "output_reasoning_tokens": min(usage.reasoning_tokens, usage.output_tokens),
            "cache_write_1h_tokens": extras.hour_cache_tokens,
            "input_audio_tokens": extras.audio_tokens,
            "cache_audio_read_tokens": extras.cached_audio_tokens,
        }
        try:
            total = self._of(prices, **plain, **finer)
        except ValueError:  # The counts contradict each other.
            total, is_known = self._of(prices, **plain, **dict.fromkeys(finer, 0)), False
        is_known &= not extras.hour_cache_tokens or prices.cache_write_1h_mtok is not None
        for tool, uses in extras.tools.items():
            is_known &= not uses or self.of_tool(tool) is not None
            total += uses * (self.of_tool(tool) or 0)
        return math.ceil(total), is_known

    def of_tool(self, tool: PaidTool) -> Decimal | None:
        if tool in self.tools:
            return self.tools[tool] * BILLION
        listed = getattr(self.model.get_prices(self.at), _TOOL_KEYS[tool]) if tool in _TOOL_KEYS else None
        return listed / 1000 * (self.factor or 1) * BILLION if isinstance(listed, Decimal) else None

    def most(self, input_tokens: int) -> tuple[Decimal, Decimal]:
        """What that much input can cost, however it is cached, and what each output token then can."""
        tiers = [each.when for each in self.model.price_variants or ()] if self.may_choose_tier else []
        inputs, outputs = [], []
        for prices in (self.model.get_prices(self.at, terms) for terms in ({}, *tiers)):
            fresh = self._of(prices, input_tokens=input_tokens)
            inputs += [fresh, self._of(prices, input_tokens=input_tokens, cache_write_tokens=input_tokens)]
            outputs.append(self._of(prices, input_tokens=input_tokens, output_tokens=1) - fresh)
        return max(inputs), max(outputs)

    def _of(self, prices: types.ModelPrice, **counts: int) -> Decimal:
        return prices.calc_price(types.Usage(**counts))["total_price"] * (self.factor or 1) * BILLION


def at_rates(rates: ModelRates, own: ProviderPrices) -> Tariff:
    def rate(name: str) -> Decimal | types.TieredPrices:
        base: Decimal = getattr(rates, name)
        long = rates.long
        return types.TieredPrices(base, [types.Tier(long.above, getattr(long, name))]) if long else base

    given = {f"{name}_mtok": rate(name) for name in rates.model_dump(exclude={"long"}, exclude_none=True)}
    prices = types.ModelPrice(**{"cache_write_mtok": given["input_mtok"]} | given)
    return Tariff(types.ModelInfo("own", types.ClauseEquals("own"), prices=prices), own.tools)


def at_list(listing: Listing, own: ProviderPrices, may_choose_tier: bool) -> Tariff | None:
    return Tariff(model, own.tools, own.factor, may_choose_tier) if (model := LISTED[listing]) else None


def look_up(listings: list[Listing]) -> None:
    """Give it all that may be wanted: the lists take 14 MiB, and are not kept as they would be by an import."""
    with _looking_up:
        if missing := [each for each in listings if each not in LISTED]:
            providers = runpy.run_module("genai_prices.data")["providers"]
            LISTED.update({each: _find(providers, *each) for each in missing})


def _find(providers: list[types.Provider], where: str, name: str) -> types.ModelInfo | None:
    provider = next((each for each in providers if each.id == where or _serves(each, where)), None)
    if not provider and "://" not in where:
        log.warning("the price library has no such list, so its prices are unknown", list=where)
    model = provider and provider.find_model(name, all_providers=providers)
    if not provider or not model or _SEARCHES_UNASKED.search(model.id):
        return None
    prices = model.get_prices(datetime.fromtimestamp(time.time(), UTC))
    if None in (prices.input_mtok, prices.output_mtok) or any(getattr(prices, key) for key in _UNCOUNTED):
        return None
    kept = copy.deepcopy(model)
    if not any(model is each for each in provider.models):  # It has the vendor's standard rates, but not its tiers.
        kept.price_variants = None
    return kept


def _serves(provider: types.Provider, url: str) -> bool:
    """The library's patterns also match a longer host, and Modal's matches whatever someone runs there."""
    found = re.match(provider.api_pattern, url)
    return bool(found and provider.id != "modal" and found.end() >= len(f"https://{urlsplit(url).netloc}"))
