"""Requests that wait for a person: their life, their record, and a turn's waiting for them."""
