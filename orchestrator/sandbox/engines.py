"""Which engine the settings choose."""

from orchestrator.sandbox.docker_engine import DockerEngine
from orchestrator.sandbox.engine import Engine, EngineError
from orchestrator.settings.server import Settings


def create_engine(settings: Settings, instance: str) -> Engine:
    if settings.kubernetes is None:
        return DockerEngine(settings.docker, settings.sandbox, instance)
    try:
        from orchestrator.sandbox.kubernetes.engine import KubernetesEngine
    except ModuleNotFoundError as error:
        raise EngineError(f"[kubernetes] needs the package {error.name}: install fumehood[kubernetes].") from error
    return KubernetesEngine(settings.kubernetes, settings.sandbox, instance)
