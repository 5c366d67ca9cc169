"""A stand-in model provider for CI and demos. It follows the small language of docs/scripted-model.md.

A wire reads a request into a `Conversation`, the planner turns that into a `Reply`, and the wire renders it.
"""

from orchestrator.scripted_model.app import ReceivedRequest, create_app

__all__ = ["ReceivedRequest", "create_app"]
