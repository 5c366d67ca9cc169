"""Giving a session a ready sandbox: bases, harnesses, the pool, parking."""
