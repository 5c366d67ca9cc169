"""A mistake in fumehood.toml stops the start and names its key. It never gives a looser policy."""

import re
from pathlib import Path

import pytest

from orchestrator.settings.server import SettingsError, load_settings
from tests.support.server import Server

FULL = Path(__file__).with_name("full.toml").read_text()


def keys_of(text):
    """Each line that sets a key, with the key's whole name."""
    table = ""
    for line in text.splitlines():
        if line.startswith("["):
            table = line.strip("[]") + "."
        elif match := re.match(r"(\w+) = ", line):
            yield pytest.param(line, table, match[1], id=table + match[1])


@pytest.fixture
def load(tmp_path):
    def from_text(text, encoding="utf-8"):
        (tmp_path / "fumehood.toml").write_bytes(text.encode(encoding))
        return load_settings(tmp_path / "fumehood.toml")

    return from_text


@pytest.fixture
def complaint(load):
    def about(*arguments):
        with pytest.raises(SettingsError) as caught:
            load(*arguments)
        return str(caught.value)

    return about


def test_the_file_as_windows_saves_it(load):
    settings = load(FULL.replace("\n", " \r\n"), "utf-8-sig")
    assert settings == load(FULL)
    assert (settings.tenants["acme"].stored_bytes, settings.sandbox.runtime) == (20 << 30, "runsc")
    assert settings.egress["build"].hosts == ("git.example.com", "*.docs.example.com")


@pytest.mark.parametrize(("line", "table", "key"), list(keys_of(FULL)))
def test_a_misspelt_or_mistyped_key_is_named(complaint, line, table, key):
    for wrong in (key + "x", key.upper()):
        assert f"{table}{wrong}: there is no such setting" in complaint(FULL.replace(line, line.replace(key, wrong, 1)))
    assert f"{table}{key}" in complaint(FULL.replace(line, f"{key} = [[1]]"))


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ("[tenant.acme]", "tenant"),
        ("[Sandbox]", "Sandbox"),
        ("_env_prefix = 'X'", "_env_prefix"),
        ("[egress]\nhosts = ['a.test']", "egress.hosts"),
        ("[limits]\ntls_cert = 'cert.pem'", "limits.tls_cert"),
        ("[tenants.Default]\ntokens_per_day = 5", "tenants.Default"),
        ("[egress.build]\n[egress.Build]", "egress.Build"),
        ("[tenants.a]\negress = ['missing']", "tenants.a.egress"),
        ("[tenants.a]\nprovider_keys.antropic = 'secret-value'", "tenants.a.provider_keys.antropic"),
        ("[tenants.a]\nprovider_keys.anthropic = ' '", "tenants.a.provider_keys.anthropic"),
        ("[tenants.a]\nprovider_keys = 'secret-value'", "tenants.a.provider_keys"),
        ("[tenants.a]\ntokens_per_day = 0", "tenants.a.tokens_per_day"),
        ("[tenants.a]\ntokens_per_day = true", "tenants.a.tokens_per_day"),
        ("[tenants.a]\nstored_bytes = '1,5GB'", "tenants.a.stored_bytes"),
        ("[egress.a]\nhosts = 'a.test'", "egress.a.hosts"),
        ("[egress.a]\nhosts = ['*']", "egress.a.hosts"),
        ("[egress.a]\nhosts = ['https://a.test/only/this/path']", "egress.a.hosts"),
        ("[egress.a]\nprivate_addresses = ['10.1.2.3/8']", "egress.a.private_addresses"),
        ("[egress.a]\npython_index = 'ftp://user:secret-value@a.test'", "egress.a.python_index"),
        # Docker takes a zero for no limit.
        ("[sandbox]\nworkspace_bytes = '0.4'", "sandbox.workspace_bytes"),
        ("[sandbox]\ncpus = 1e-10", "sandbox.cpus"),
        ("[sandbox]\nprocesses = 0", "sandbox.processes"),
        ("[sandbox]\nruntime = ''", "sandbox.runtime"),
        ("[sandbox]\nabandoned_after_seconds = inf", "sandbox.abandoned_after_seconds"),
        ("[sandbox]\nmemory_bytes = '1GiB'", "memory_bytes"),
        ("[docker]\nhost = 'tcp://engine.example.com:2375'", "cert_path"),
        ("plain_http_behind = 'yes'", "plain_http_behind"),
        ("tls_cert = 'cert.pem'", "tls_key"),
        ("api_key = 'secret-value'", "api_key"),
    ],
)
def test_a_wrong_value_is_named_and_not_quoted(complaint, text, key):
    said = complaint(text)
    assert key in said and "secret-value" not in said


def test_a_file_that_is_not_utf8_toml(complaint):
    assert "UTF-8" in complaint(FULL, "utf-16")
    assert "line 2" in complaint("port = 1\nport = 2\n")


def test_serve_stops_before_it_makes_anything(tmp_path, provider):
    server = Server(tmp_path, provider, "[tenants.default]\ntoken_per_day = 5")
    ran = server.command("serve")
    assert (ran.returncode, ran.stderr) == (
        1,
        "Invalid settings:\n  tenants.default.token_per_day: there is no such setting\n",
    )
    assert not server.data.exists()


@pytest.mark.parametrize(
    ("name", "meant"),
    [
        ("FUMEHOOD_SANDBOX_RUNTIME", "FUMEHOOD_SANDBOX__RUNTIME"),
        ("fumehood_sandbox_runtime", "FUMEHOOD_SANDBOX__RUNTIME"),
        ("FUMEHOOD_SANBOX__RUNTIME", "FUMEHOOD_SANDBOX__RUNTIME"),
        ("FUMEHOOD__SANDBOX__RUNTIME", "FUMEHOOD_SANDBOX__RUNTIME"),
        ("FUMEHOOD_RETENTION__DAYS", "FUMEHOOD_RETENTION_DAYS"),
        ("FUMEHOOD_TENANT__ACME__STORED_BYTES", "FUMEHOOD_TENANTS__NAME__STORED_BYTES"),
        ("FUMEHOOD_SECRET_DIR", "FUMEHOOD_SECRETS_DIR"),
    ],
)
def test_a_misspelt_variable(complaint, monkeypatch, name, meant):
    monkeypatch.setenv(name, "its-value")
    assert complaint("") == f"Invalid settings:\n  {name}: there is no such setting; did you mean {meant}?"


def test_the_variables_of_the_client_and_of_a_service_are_no_mistake(load, monkeypatch):
    address = "tcp://192.0.2.1:8750"
    of_a_service = {"PORT": address, "SERVICE_HOST": "192.0.2.1", "SERVICE_PORT": "8750", "SERVICE_PORT_HTTP": "8750"}
    of_a_service |= {f"PORT_8750_TCP{end}": "tcp" for end in ("", "_PROTO", "_PORT", "_ADDR")}
    for name, value in of_a_service.items():
        monkeypatch.setenv(f"FUMEHOOD_{name}", value)
        monkeypatch.setenv(f"FUMEHOOD_DB_{name}", value)
    for name in ("URL", "KEY", "ALLOW_HTTP", "CONFIG", "IMAGES", "SERVE_FLAGS"):
        monkeypatch.setenv(f"FUMEHOOD_{name}", "1")
    assert load("port = 9000").port == 9000
