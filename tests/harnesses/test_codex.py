"""What makes Codex quicker must not reach the commands that it runs."""

import os

from tests.support.client import text_of


def test_commands_have_every_core_and_the_systems_certificates(server):
    def check(**turn):
        response = client.run("run nproc; echo $SSL_CERT_FILE", **turn)
        assert text_of(response).split() == [str(len(os.sched_getaffinity(0))), "/etc/ssl/certs/ca-certificates.crt"]
        return response

    with server.client() as client:
        second = check(after=check(harness=client.ready_made("codex")))
        interrupted = client.run("run true\nrun true", after=second, max_step=1, status="incomplete")
        check(after=interrupted)
