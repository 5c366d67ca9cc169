"""Where the database and the content are kept, if not in the data folder."""

from orchestrator.settings.section import Section


class StorageSettings(Section):
    pass
