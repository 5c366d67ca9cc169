apiVersion: v2
name: fumehood
description: A Unified Harness Protocol server that runs each agent session in a sealed pod
type: application
version: 0.2.0
appVersion: 0.2.0
# From here on, a memory-backed emptyDir always has the size that it asks for.
kubeVersion: ">=1.32.0-0"
