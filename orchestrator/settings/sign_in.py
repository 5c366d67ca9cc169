"""Identity providers, and the rules that give their tokens a tenant and a role."""

from orchestrator.settings.section import Section


class SignInSettings(Section):
    pass
