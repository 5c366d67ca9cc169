"""Memories: a tree of records that outlast sessions, and who may use them."""
