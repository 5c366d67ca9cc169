"""TLS, the refusal to serve keys in clear, and who can read the data folder."""

import os
import ssl
import stat

import httpx
import pytest
import trustme

from orchestrator.app.serving import _check_transport
from orchestrator.settings.server import Settings, SettingsError
from tests.support.client import Client, ok, text_of
from tests.support.server import Server


@pytest.fixture
def certificate(tmp_path):
    authority = trustme.CA()
    issued = authority.issue_cert("127.0.0.1")
    issued.cert_chain_pems[0].write_to_path(tmp_path / "cert.pem")
    issued.private_key_pem.write_to_path(tmp_path / "key.pem")
    trusting = ssl.create_default_context(cadata=authority.cert_pem.bytes().decode())
    return {"tls_cert": tmp_path / "cert.pem", "tls_key": tmp_path / "key.pem"}, trusting


def test_tls_and_a_private_data_folder(start_server, certificate, tmp_path):
    files, trusting = certificate
    (data := tmp_path / "data").mkdir()
    data.chmod(0o777)
    umask = os.umask(0)
    try:
        server = start_server(data_dir=data, **files)
    finally:
        os.umask(umask)
    assert server.url.startswith("https://")
    with server.client(verify=trusting) as api:
        assert text_of(api.run("write a.txt hello\nsay done")) == "done"
        assert "max-age" in api.get("/v1/harnesses").headers["strict-transport-security"]
        ok(api.get("/v1/audit"))
    with Client(server.url.replace("https", "http"), server.key) as plain, pytest.raises(httpx.TransportError):
        plain.get("/v1/harnesses")
    server.stop()
    assert any(path.is_file() for path in data.glob("blobs/**/*"))
    assert [path for path in (data, *data.rglob("*")) if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


@pytest.mark.slow
def test_serve_refuses_plain_text_beyond_loopback(tmp_path, provider):
    server = Server(tmp_path, provider, host="192.0.2.1")  # For documentation: no machine could bind it.
    ran = server.command("serve")
    assert ran.returncode == 1 and "Refusing to serve plain HTTP on 192.0.2.1" in ran.stderr
    assert not server.data.exists()


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "0", "server.example.com", "localhost.example.com"])
def test_any_other_host_needs_tls_or_a_declaration(certificate, host):
    with pytest.raises(SettingsError, match="plain_http_behind"):
        _check_transport(Settings(host=host))
    for way in (certificate[0], {"plain_http_behind": "tls-proxy"}, {"plain_http_behind": "loopback-port"}):
        _check_transport(Settings(host=host, **way))


@pytest.mark.parametrize("key", ["cert.pem", "missing.pem"])
def test_a_bad_key_file_stops_the_start(certificate, tmp_path, key):
    with pytest.raises(SettingsError, match="tls_cert and tls_key"):
        _check_transport(Settings(**certificate[0] | {"tls_key": tmp_path / key}))
