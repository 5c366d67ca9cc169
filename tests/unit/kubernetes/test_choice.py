"""Choosing the Kubernetes engine, as far as that needs no cluster."""

import pytest

from orchestrator.sandbox.engine import EngineError
from orchestrator.sandbox.engines import create_engine
from orchestrator.settings.server import SettingsError, load_settings

TABLE = {"namespace": '"sandboxes"', "canary_host": '"192.0.2.1"', "images": '{ "fumehood/codex" = "codex:1" }'}


@pytest.fixture
def settings_with(tmp_path):
    def load(**changes):
        lines = (f"{name} = {value}" for name, value in (TABLE | changes).items())
        (tmp_path / "fumehood.toml").write_text("\n".join(["[kubernetes]", *lines]))
        return load_settings(tmp_path / "fumehood.toml")

    return load


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("canary_host", '"127.0.0.1"'),
        ("canary_host", '"::"'),
        ("canary_host", '"server.example"'),
        ("api_url", '"http://cluster.example"'),
        ("namespace", '"../secrets"'),
        ("images", "{}"),
        ("skip_inspection", "true"),
    ],
)
def test_a_bad_setting_is_named(settings_with, name, value):
    with pytest.raises(SettingsError, match=name):
        settings_with(**{name: value})


def test_a_missing_ca_is_named(settings_with, tmp_path):
    with pytest.raises(EngineError, match=r"kubernetes\.ca_file"):
        create_engine(settings_with(ca_file=f'"{tmp_path}/absent"'), "instance")
