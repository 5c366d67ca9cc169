"""Sandboxes as pods. With this table set, Docker is not used."""

from orchestrator.settings.section import Section


class KubernetesSettings(Section):
    pass
