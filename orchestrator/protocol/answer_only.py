"""A response without the record of the agent's work, for a client that would run its `function_call` items itself."""

import json
from typing import Any

from orchestrator.protocol.encoding import dumps

Json = dict[str, Any]

# Such clients also take an item of a type that they do not know for a message.
_KEPT = ("message", "reasoning")


def answer_only(response: Json) -> Json:
    return response | {"output": [item for item in response["output"] if item["type"] in _KEPT]}


class AnswerEvents:
    """It has to be given every event, since items change their places. Events keep their numbers."""

    def __init__(self) -> None:
        self._places: dict[int, int] = {}

    def of(self, lines: list[str]) -> dict[int, str]:
        return {event["sequence_number"]: dumps(event) for event in map(json.loads, lines) if self._fit(event)}

    def _fit(self, event: Json) -> bool:
        if "response" in event:
            event["response"] = answer_only(event["response"])
        if (index := event.get("output_index")) is None:
            return True
        if event["type"] == "response.output_item.added" and event["item"]["type"] in _KEPT:
            self._places[index] = len(self._places)
        event["output_index"] = self._places.get(index)
        return index in self._places
