"""Amazon Bedrock, Google Vertex AI and Azure OpenAI. The CLI sees the plain wire, and none of this.

A vendor's auth library is an install extra, so each is imported only where it is used.
"""

from collections.abc import Callable
from functools import partial

from orchestrator.gateway.clouds import azure, bedrock, vertex
from orchestrator.gateway.clouds.base import CloudEndpoint
from orchestrator.gateway.clouds.identity import Credential, Identity
from orchestrator.gateway.endpoint import Target
from orchestrator.gateway.network import Network
from orchestrator.settings.clouds import Cloud
from orchestrator.settings.section import Wire

ENDPOINTS: dict[tuple[str, Wire], type[CloudEndpoint]] = {
    ("bedrock", "anthropic"): bedrock.Claude,
    ("vertex", "anthropic"): vertex.Claude,
    ("vertex", "gemini"): vertex.Gemini,
    ("azure", "responses"): azure.OpenAI,
    ("azure", "chat"): azure.OpenAI,
}
FETCHES: dict[str, Callable[..., Credential]] = {"bedrock": bedrock.fetch, "vertex": vertex.fetch, "azure": azure.fetch}


class Clouds:
    def __init__(self, network: Network) -> None:
        self._network = network
        self._identities: dict[Cloud, Identity] = {}

    def endpoint(self, cloud: Cloud, target: Target) -> CloudEndpoint:
        if cloud.identity and cloud not in self._identities:
            self._identities[cloud] = Identity(cloud.identity, partial(FETCHES[cloud.NAME], cloud), self._network)
        return ENDPOINTS[cloud.NAME, target.wire](target, self._identities.get(cloud))
