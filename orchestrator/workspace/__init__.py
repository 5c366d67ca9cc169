"""Checkpoints of a sandbox's files, and the artifacts served from them. Nothing is unpacked on the host."""
