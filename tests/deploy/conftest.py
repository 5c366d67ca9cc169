"""An engine in a network namespace of its own, where bridges and ports disturb nobody.

It can download nothing, so images are built on the testbed's engine and copied in, once.
"""

import os
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

import docker
import pytest
import trustme

from tests.deploy.compose import BRIDGE, PROJECT, TLS_PORT, Checkout, sandbox_tools
from tests.testbed.engine import Engine


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    """Folders of TLS files: the engine's, a client's, one from another CA, and one that trusts another CA."""
    folder, authority, stranger = tmp_path_factory.mktemp("tls"), trustme.CA(), trustme.CA()
    for name, issuer in (("engine", authority), ("client", authority), ("stranger", stranger)):
        (folder / name).mkdir()
        issued = issuer.issue_cert(BRIDGE)
        authority.cert_pem.write_to_path(folder / name / "ca.pem")
        issued.cert_chain_pems[0].write_to_path(folder / name / "cert.pem")
        issued.private_key_pem.write_to_path(folder / name / "key.pem")
    shutil.copytree(folder / "client", folder / "mistrustful")
    stranger.cert_pem.write_to_path(folder / "mistrustful/ca.pem")
    return folder


@pytest.fixture(scope="module")
def engine(tmp_path_factory, certificates):
    testbed = {name: value for name, value in os.environ.items() if name.startswith("DOCKER_")}
    Checkout(tmp_path_factory.mktemp("build"), **testbed).shell("docker compose --profile dind build")
    own = certificates / "engine"
    tls = ("--tlsverify", f"--tlscacert={own}/ca.pem", f"--tlscert={own}/cert.pem", f"--tlskey={own}/key.pem")
    flags = (*tls, "--group=4242", f"--bip={BRIDGE}/24")
    hosts = (f"tcp://0.0.0.0:{TLS_PORT}",)
    with Engine(Path(tempfile.mkdtemp(prefix="fh-")), bridge=True, flags=flags, other_hosts=hosts) as started:
        with closing(docker.from_env(timeout=600)) as source:
            started.copy_images(source, f"{PROJECT}-server", f"{PROJECT}-engine", *sandbox_tools())
        yield started


@pytest.fixture
def outer(engine):
    """A client of that engine. The test runs inside its network namespace."""
    with engine.network(), closing(engine.client()) as client:
        yield client


@pytest.fixture
def checkout(tmp_path, engine, outer):
    fresh = Checkout(tmp_path, DOCKER_HOST=engine.host)
    fresh.set(DOCKER_SOCKET=engine.host.removeprefix("unix://"))
    yield fresh
    print(fresh.shell("docker compose --profile '*' logs --tail 40; docker compose --profile '*' down --volumes"))
    engine.remove_containers()
