"""Calls to a tenant's own receivers, when a task ends or needs a person."""
