"""Which engine the settings choose."""

from orchestrator.sandbox.docker_engine import DockerEngine
from orchestrator.sandbox.engine import Engine
from orchestrator.settings.server import Settings


def create_engine(settings: Settings, instance: str) -> Engine:
    if settings.kubernetes is None:
        return DockerEngine(settings.docker, settings.sandbox, instance)
    from orchestrator.sandbox.kubernetes.engine import KubernetesEngine

    return KubernetesEngine(settings.kubernetes, settings.sandbox, instance)
