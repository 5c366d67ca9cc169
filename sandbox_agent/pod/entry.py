"""PID 1 of the sandbox container: trades the streams that lead to the node's log for the switch, and runs the agent."""

import os
import resource
import socket
import sys
import time

from sandbox_agent.pod import AGENT_SOCKET

ATTEMPTS = 3000


def main() -> None:
    switch = socket.socket(socket.AF_UNIX)
    for _ in range(ATTEMPTS):
        if switch.connect_ex(AGENT_SOCKET) == 0:
            break
        time.sleep(0.02)
    else:
        sys.exit("The link container did not start.")
    os.dup2(switch.fileno(), 0)
    os.dup2(switch.fileno(), 1)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # The kubelet names the API server to every container, with service links off too.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("KUBERNETES_")}
    os.execve(sys.executable, [sys.executable, "-ES", "-m", "sandbox_agent"], environment)


if __name__ == "__main__":
    main()
