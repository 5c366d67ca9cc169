"""Profiles, their templates, and the manual's account of them."""

import json
import tomllib
from dataclasses import replace

import pytest

from orchestrator.adapters import blocked_names, has_shell, new_adapter, unblockable
from orchestrator.adapters.templates import fill, launch, suits
from orchestrator.settings.bases import AcpDialect, OneShotDialect, Profile, WithoutInstructions
from orchestrator.settings.providers import Model
from orchestrator.settings.server import SettingsError, load_settings
from tests.support import manual
from tests.unit.adapters.dialogues import PROFILES, SETUP


@pytest.fixture
def load(tmp_path):
    def load(toml):
        (tmp_path / "fumehood.toml").write_text(toml)
        return load_settings(tmp_path / "fumehood.toml")

    return load


def test_manual_lists_each_base_as_its_profile_has_it():
    rows = {row[0]: (row[1], row[3], tuple(row[4].split())) for row in manual.table("harnesses.md", "Bases")}
    assert rows == {name: (each.label, each.wire, each.unsupported) for name, each in PROFILES.items()}


def test_manual_lists_every_key():
    def keys(heading, page="harnesses.md"):
        return {key for row in manual.table(page, heading) for key in row[0].split(", ")}

    assert keys("Profile reference") == Profile.model_fields.keys() - {"acp", "one_shot"} | {"extends"}
    assert keys("Additions") == WithoutInstructions.model_fields.keys()
    assert keys("The `acp` table") == AcpDialect.model_fields.keys()
    assert keys("The `one_shot` table", "any-cli.md") == OneShotDialect.model_fields.keys()


def test_manuals_providers_are_valid(load):
    toml = manual.blocks("providers.md", "Your own provider")["toml"]
    assert load(toml).providers.keys() == tomllib.loads(toml)["providers"].keys()


def test_value_is_never_read_as_a_template():
    hostile = '${home}", "extra": "'
    assert fill({"a": "x ${model}", "b": ["${model}"]}, {"model": hostile}) == {"a": f"x {hostile}", "b": [hostile]}


def test_each_repeats_an_entry_or_a_key():
    template = {"list": ["-", "--${each_model}"], "${each_model}": {"id": "${each_model}"}}
    assert fill(template, {"each_model": ["a", "b"]}) == {
        "list": ["-", "--a", "--b"],
        "a": {"id": "a"},
        "b": {"id": "b"},
    }
    assert fill(template, {"each_model": []}) == {"list": ["-"]}


@pytest.mark.parametrize("name", PROFILES)
def test_every_base_can_disable_its_shell_and_takes_no_other_text(name):
    profile, wanted = PROFILES[name], (" SHELL", "--no-such-tool")
    assert unblockable(profile, wanted) == ["--no-such-tool"]
    assert set(blocked_names(profile, wanted)) & set(profile.tools)
    launch = new_adapter(profile).launch(profile, replace(SETUP, disabled_tools=wanted), resume=False)
    assert "no-such-tool" not in json.dumps([launch.argv, launch.env, launch.files])


def test_build_is_read_against_the_settings_files_folder(load, tmp_path):
    assert load('[bases.mine]\nextends = "codex"\nbuild = "sub/dir"').bases["mine"].build == tmp_path / "sub/dir"


def test_added_variable_keeps_the_inherited_ones(load):
    bases = load('[bases.mine]\nextends = "codex"\nenv.CC = "gcc"').bases
    assert bases["mine"].env == bases["codex"].env | {"CC": "gcc"}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('command = ["${modle}"]', "modle} is not a placeholder"),
        ('saved = ["../etc"]', "relative to the home folder"),
        ('skills_dir = "~/skills"', "relative to the home folder"),
        ('instruction_paths = ["/AGENTS.md"]', "relative to the workspace"),
        ('without_shell.args = ["${modle}"]', "modle} is not a placeholder"),
        ('acp.error_pattern = "("', "not a regular expression"),
        ('comand = ["x"]', "comand: there is no such setting"),
    ],
)
def test_faulty_profile_names_the_fault(load, line, message):
    with pytest.raises(SettingsError, match=message):
        load(f'[bases.mine]\nextends = "goose"\n{line}')


def test_additions_depend_on_the_harness_and_merge_into_files(load):
    profile = load("""
        [bases.mine]
        extends = "copilot"
        command = ["mine"]
        files.".mine/a.json" = { top = { kept = 1, changed = [1] } }
        with_instructions.args = ["--on"]
        without_instructions = { args = ["--off=${model}"], files.".mine/a.json".top.changed = [2] }
        without_shell = { args = ["--no-shell"], env.MODE = "safe" }
    """).bases["mine"]

    def launched(**setup):
        launch = new_adapter(profile).launch(profile, replace(SETUP, **setup), resume=False)
        return launch.argv[1:], launch.env.get("MODE"), json.loads(launch.files["/home/agent/.mine/a.json"])["top"]

    assert launched() == (("--on",), None, {"kept": 1, "changed": [1]})
    assert launched(project_instructions=False) == (("--off=one",), None, {"kept": 1, "changed": [2]})
    assert launched(disabled_tools=("bash",))[:2] == (("--on", "--no-shell"), "safe")


@pytest.mark.parametrize("name", PROFILES)
def test_shell_counts_as_disabled_under_the_clis_own_name_too(name):
    profile = PROFILES[name]
    [shell, *_] = [tool for tool in blocked_names(profile, ["shell"]) if tool in profile.tools]
    assert has_shell(profile, SETUP)
    assert not has_shell(profile, replace(SETUP, disabled_tools=(shell,)))


def test_instruction_paths_never_overlap(load):
    toml = '[bases.codex]\ninstruction_paths = ["A.md", ".x/skills", ".x", "./A.md", ".xy"]'
    assert load(toml).bases["codex"].instruction_paths == ("A.md", ".x", ".xy")


def told(template, **declared):
    profile = PROFILES["goose"].model_copy(update={"files": {"a": template}})
    models = {name: Model(name=name, **facts) for name, facts in declared.items()}
    setup = replace(SETUP, models=tuple(models), declared=models)
    return json.loads(launch(profile, setup).files["/home/agent/a"])


@pytest.mark.parametrize(
    ("facts", "figures"),
    [
        ({}, [128_000, 32_000]),
        ({"context_window": 2**20, "max_output_tokens": 65_536}, [2**20, 32_000, 2**20, 2**20 - 32_000, 0.5]),
        ({"context_window": 2**16, "max_output_tokens": 8000}, [2**16, 8000, 2**16, 2**16 - 8000, 1 / 32, 8000]),
        ({"context_window": 2**13}, [2**13, 2048, 2**13, 6144, 1 / 256, 2048]),
    ],
)
def test_figure_that_is_not_declared_is_left_out_or_safe(facts, figures):
    names = "context_window max_output_tokens declared_window declared_input window_share low_output_cap"
    assert told({"all": [f"${{{name}}}" for name in names.split()]}, one=facts) == {"all": figures}


def test_repeated_entry_has_its_own_models_figures():
    template = {"all": [{"id": "${each_model}", "limit": {"window": "${declared_window}"}}]}
    assert told(template, one={}, two={"context_window": 9000})["all"] == [
        {"id": "one", "limit": {}},
        {"id": "two", "limit": {"window": 9000}},
    ]


@pytest.mark.parametrize("name", PROFILES)
def test_cli_is_started_again_only_if_what_it_was_told_no_longer_holds(name):
    windows = {"one": 200_000, "alike": 200_000, "larger": 400_000}
    declared = {model: Model(name=model, context_window=window) for model, window in windows.items()}
    setup = replace(SETUP, models=tuple(declared), declared=declared, helper_models=("one",))
    assert suits(PROFILES[name], setup, "alike")
    assert suits(PROFILES[name], setup, "larger") == (name in ("continue", "kilo", "opencode", "qwen-code"))
