"""Calls that are owed to receivers."""
