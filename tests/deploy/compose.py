import os
import shutil

from tests.deploy.support import BASE, copy_checkout, run
from tests.testbed.programs import program

PROJECT = "fumehood-test"
BRIDGE = "192.0.2.1"  # The test engine's address, in its own network namespace.
TLS_PORT = 2376


def sandbox_tools():
    """All of a sandbox's image but the last layer, which is left for Compose to build."""
    return os.environ["FUMEHOOD_BUILD__FROM_IMAGE"], "fumehood/base:tools", f"fumehood/{BASE}:tools"


class Checkout:
    """A new user's clone and shell, set to the scripted model."""

    def __init__(self, home, **variables):
        self.folder = copy_checkout(home / "fumehood")
        self.config = self.folder / "deploy/compose/config"
        self.secrets = self.folder / "deploy/compose/secrets"
        (home / ".docker/cli-plugins").mkdir(parents=True)
        (home / ".docker/cli-plugins/docker-compose").symlink_to(program("docker-compose"))
        inherited = {name: os.environ[name] for name in os.environ if name.startswith(("PATH", "FUMEHOOD_BUILD__"))}
        # conda-forge's buildx states no version, so Compose refuses it.
        self.environment = inherited | {"HOME": str(home), "DOCKER_BUILDKIT": "0"} | variables
        self.set(COMPOSE_PROJECT_NAME=PROJECT, FUMEHOOD_IMAGES=BASE, FUMEHOOD_SERVE_FLAGS="--scripted-model")
        if bundle := os.environ.get("FUMEHOOD_BUILD__CA_BUNDLE"):
            shutil.copy(bundle, self.config / "build-ca.crt")
            self.configure('[build]\nca_bundle = "build-ca.crt"\n')

    def set(self, **variables):
        with (self.folder / ".env").open("a") as file:
            file.writelines(f"{name}={value}\n" for name, value in variables.items())

    def configure(self, toml):
        with (self.config / "fumehood.toml").open("a") as file:
            file.write(toml)

    def shell(self, script):
        return run("sh", "-ec", script, cwd=self.folder, env=self.environment)
