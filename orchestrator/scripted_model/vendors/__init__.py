"""What each vendor refuses, and in which words. CLIs match on these, so they follow the real ones."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import ClassVar

from orchestrator.scripted_model.conversation import Json
from orchestrator.scripted_model.prompt import Image
from orchestrator.scripted_model.refusal import Refusal
from orchestrator.settings.providers import KNOWN_MODELS, Model


@dataclass(frozen=True)
class Account:
    # OpenAI gives reasoning summaries only to a verified organisation.
    verified: bool = True
    # If set, the Anthropic key belongs to no workspace, and each request must name this one.
    workspace_id: str | None = None


@dataclass(frozen=True)
class Asked:
    body: Json
    headers: Mapping[str, str]
    # None if nothing is declared under the request's name for it.
    model: Model | None
    account: Account
    # It asks only for the number of tokens.
    counts: bool

    def efforts_without(self, effort: str | None) -> tuple[str, ...] | None:
        """The model's efforts, if they are known and this is not one of them."""
        if effort and self.model and effort not in self.model.efforts:
            return self.model.efforts or (() if self.model.name in KNOWN_MODELS else None)
        return None

    def output_below(self, cap: int | None) -> int | None:
        """The most that the model can write, if that is known and less than this."""
        most = self.model and self.model.max_output_tokens
        return most if most and cap and most < cap else None


class Vendor(ABC):
    # By status: the vendor's usual words, and its code for them.
    FAILURES: ClassVar[dict[int, tuple[str, str | None]]]
    OVERLOADED: ClassVar[int] = 503

    @abstractmethod
    def error(self, refusal: Refusal) -> Json: ...

    @abstractmethod
    def check(self, asked: Asked) -> None:
        """Raises a `Refusal` for the first rule that the request breaks."""

    @abstractmethod
    def check_image(self, image: Image) -> None: ...

    @abstractmethod
    def wrong_key(self, key: str) -> Refusal: ...

    @abstractmethod
    def spent_quota(self) -> Refusal: ...

    @abstractmethod
    def too_long(self, tokens: int, window: int) -> Refusal: ...

    def failure(self, status: int) -> Refusal:
        phrase = next((known.phrase for known in HTTPStatus if known == status), "Error")
        words, code = self.FAILURES.get(status, (f"{phrase}.", None))
        return Refusal(status, f"{words} The scripted model was told to fail with {status}.", code)

    def wait_headers(self, seconds: int) -> dict[str, str]:
        return {"retry-after": str(seconds)}
