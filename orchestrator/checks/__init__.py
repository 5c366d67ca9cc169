"""Checks that an operator runs on their own engine and images."""
