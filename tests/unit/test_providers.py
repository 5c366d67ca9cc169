import pytest

from orchestrator.settings.providers import Model, Provider
from orchestrator.settings.server import SettingsError, load_settings


def load(tmp_path, text):
    (path := tmp_path / "fumehood.toml").write_text(text)
    return load_settings(path)


def test_a_model_is_a_name_or_a_table_over_what_is_known(tmp_path):
    text = 'openai_models = [" gpt-5.5 ", {name = "gpt-6.2-sol", context_window = 9}, {name = "x", wires = ["chat"]}]'
    provider = load(tmp_path, text).all_providers()["openai"]
    served = {wire: [(m.name, m.context_window) for m in provider.serves(wire)] for wire in provider.wires}
    assert served == {
        "responses": [("gpt-5.5", 272_000), ("gpt-6.2-sol", 9)],
        "chat": [("gpt-5.5", 272_000), ("x", None)],
    }


def test_a_provider_that_translates_keeps_every_model_on_chat():
    assert Provider(wires=["chat"], base_url="http://proxy.test", models=["gpt-6.2-sol"]).serves("chat")


@pytest.mark.parametrize("table", ["", '[providers.own]\nwires = ["chat"]\nbase_url = "http://own.test"\n'])
def test_a_wire_that_the_provider_lacks_is_refused(tmp_path, table):
    with pytest.raises(SettingsError, match="the model x has the wire gemini"):
        load(tmp_path, table + ("" if table else "openai_") + 'models = [{name = "x", wires = ["gemini"]}]')


def test_a_workspace_goes_to_anthropic_alone(tmp_path):
    providers = load(tmp_path, 'anthropic_workspace_id = "wrkspc_1"').all_providers()
    assert {name: list(each.headers) for name, each in providers.items() if each.headers} == {
        "anthropic": ["anthropic-workspace-id"]
    }


def test_the_nearest_effort():
    model = Model(name="x", efforts=["low", "high"])
    assert [model.nearest_effort(each) for each in ("none", "low", "medium", "max")] == ["low", "low", "high", "high"]
    assert Model(name="x").nearest_effort("low") is None
