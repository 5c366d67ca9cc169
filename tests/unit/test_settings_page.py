from pathlib import Path

import pytest

from orchestrator.settings.server import Settings

PAGE = (Path(__file__).parents[2] / "docs/settings.md").read_text()


@pytest.mark.parametrize("table", [None, "sandbox", "capacity", "pool", "limits", "docker"])
def test_every_setting_is_on_the_page(table):
    model = Settings.model_fields[table].annotation if table else Settings
    spellings = {name: (f"`{name}`", f"`{table}.{name}`", f"`[{name}") for name in model.model_fields}
    assert [name for name, forms in spellings.items() if not any(form in PAGE for form in forms)] == []
