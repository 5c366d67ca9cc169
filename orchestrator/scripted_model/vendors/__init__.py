"""What each vendor refuses, and in which words. CLIs match on these, so they follow the real ones."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from http import HTTPStatus
from typing import ClassVar

from orchestrator.scripted_model.conversation import Json
from orchestrator.scripted_model.prompt import Image
from orchestrator.scripted_model.refusal import Refusal
from orchestrator.settings.providers import Model


@dataclass(frozen=True)
class Asked:
    body: Json
    headers: Mapping[str, str]
    # None if nothing is declared under the request's name for it.
    model: Model | None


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
