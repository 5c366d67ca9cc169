"""What runs in a pod besides the agent.

A pod's standard output goes to its node's log, so the link has to come by `exec`. But a process that is started
beside the workload has the workload's uid, and is open to it through /proc until it can protect itself. So a pod has
a second container, whose processes and files the workload cannot see, and the link arrives there:

    server ══ exec ══▶ relay ──▶ switch (link container) ──▶ agent (sandbox container)
"""

# Abstract, so both containers reach it. It takes one connection, before any workload exists.
AGENT_SOCKET = "\0fumehood-agent"
# In the link container alone. The switch listens at the first name, and admission renames it to the second.
LINK_DIR = "/link"
CLOSED_SOCKET = f"{LINK_DIR}/closed"
OPEN_SOCKET = f"{LINK_DIR}/open"
# A relay's first byte, which tells a running relay from an exec that failed.
READY = b"+"
