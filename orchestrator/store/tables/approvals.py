"""Requests that wait for a person's decision."""
