"""Fumehood as an operator gets it: installed, under Compose, behind a proxy, on a remote engine."""
