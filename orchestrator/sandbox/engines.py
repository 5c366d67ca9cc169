"""Which engine the settings choose."""

from orchestrator.sandbox.docker_engine import DockerEngine
from orchestrator.sandbox.engine import Engine
from orchestrator.settings.server import Settings


def create_engine(settings: Settings, instance: str) -> Engine:
    return DockerEngine(settings.docker, settings.sandbox, instance)
