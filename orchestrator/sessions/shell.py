"""What makes a sandbox's shell like a developer's: PATH, where installers put things, and git's settings. No I/O."""

from orchestrator.gateway import clients
from orchestrator.gateway.interface import Grant
from orchestrator.protocol.harness import GitIdentity
from orchestrator.sessions.mounting import Mounted
from sandbox_agent import layout

_SHELL_FILE = f"{layout.CONFIG}/shell.sh"
_GIT_FILE = f"{layout.CONFIG}/gitconfig"
_PNPM, _GEMS = ".local/share/pnpm", ".local/share/gem"
_COMMAND_FOLDERS = (
    ".local/bin",
    "bin",
    _PNPM,
    f"{_PNPM}/bin",
    ".yarn/bin",
    ".cargo/bin",
    "go/bin",
    ".bun/bin",
    ".deno/bin",
    f"{_GEMS}/bin",
)
_INSTALLED = ":".join(f"{layout.HOME}/{folder}" for folder in _COMMAND_FOLDERS)
_VARIABLES = {
    "BASH_ENV": _SHELL_FILE,
    "GIT_CONFIG_SYSTEM": _GIT_FILE,
    "npm_config_prefix": f"{layout.HOME}/.local",
    "PNPM_HOME": f"{layout.HOME}/{_PNPM}",
    "GEM_HOME": f"{layout.HOME}/{_GEMS}",
    # The workspace is a filesystem of its own. pnpm would put its store there, and uv would warn at each install.
    "pnpm_config_store_dir": f"{layout.HOME}/.cache/pnpm-store",
    "UV_LINK_MODE": "copy",
}
# The project may have a program with the CLI's name, or a module with the name of one that a CLI in Python imports.
_WITH_PROJECT = f"""cli=$(command -v "$0"); mkdir -p {layout.CONFIG}/bin && ln -sf "$cli" {layout.CONFIG}/bin/
head -c 300 "$cli" | grep -aq python || export PYTHONPATH="$PROJECT_ROOT"
PATH="{layout.CONFIG}/bin:$PROJECT_ROOT/.venv/bin:$PROJECT_ROOT/node_modules/.bin:$PATH"
"""


def variables(grant: Grant, environment: Mounted | None = None) -> dict[str, str]:
    project = {"PROJECT_ROOT": environment.path, "NODE_PATH": f"{environment.path}/node_modules"} if environment else {}
    return clients.environment(grant) | _VARIABLES | project


def files(grant: Grant, identity: GitIdentity, environment: Mounted | None = None) -> dict[str, tuple[bytes, int]]:
    own = {_SHELL_FILE: _shell_file(environment).encode(), _GIT_FILE: _git_file(grant, identity).encode()}
    return {path: (content, 0o644) for path, content in (clients.files(grant) | own).items()}


def cli_command(cli: str, argv: tuple[str, ...], environment: Mounted | None) -> tuple[str, ...]:
    """What the agent installed comes last for the CLI, so that another node or git cannot replace the CLI's own."""
    script = f'{_WITH_PROJECT if environment else ""}PATH="$PATH:{_INSTALLED}" exec "$@"'
    return ("/bin/sh", "-c", script, cli, *argv)


def _shell_file(environment: Mounted | None) -> str:
    """Every shell reads it. A PATH that it has set once stays, since a virtual environment may have come first."""
    first = f"{environment.path}/.venv/bin:{environment.path}/node_modules/.bin:" if environment else ""
    script = f'case ":$PATH:" in *:{_INSTALLED}:*/usr/bin:*) ;; *) export PATH={first}{_INSTALLED}:$PATH ;; esac\n'
    return script + (f"export PYTHONPATH=${{PYTHONPATH:-{environment.path}}}\n" if environment else "")


def _git_file(grant: Grant, identity: GitIdentity) -> str:
    """At the system's level, so that the agent's ~/.gitconfig outranks it."""
    settings = [
        ("include", "path", "/etc/gitconfig"),
        ("user", "name", identity.name),
        ("user", "email", identity.email),
        ("safe", "directory", "*"),  # An environment's files belong to root.
        *clients.git_settings(grant),
    ]
    escapes = str.maketrans({"\\": "\\\\", '"': '\\"'})
    return "".join(f'[{section}]\n\t{key} = "{value.translate(escapes)}"\n' for section, key, value in settings)
