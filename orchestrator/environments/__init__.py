"""Prepared environments: their source files, imports and builds. Whatever runs or unpacks does so in a sandbox."""
