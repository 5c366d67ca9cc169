"""Where things are inside a sandbox. Only the workspace, the home folder and /tmp can be written."""

UID = 1000
AGENT_DIR = "/opt/fumehood"
WORKSPACE = "/workspace"
HOME = "/home/agent"
HOSTNAME = "sandbox"

# Rewritten whenever the CLI starts.
CONFIG = f"{HOME}/.fumehood/config"
PLUGINS = f"{CONFIG}/plugins"
# Saved with the workspace.
PLUGIN_DATA = f"{HOME}/.fumehood/plugin-data"
# Answers to secret questions. Never saved.
SECRETS = f"{HOME}/.fumehood/secrets"

# One loopback port serves models, MCP and the proxy.
GATEWAY_PORT = 17717
GATEWAY_URL = f"http://127.0.0.1:{GATEWAY_PORT}"
MODEL_PATH = "/model"
