"""Tests on a real cluster. A package, so that the cluster is removed as soon as they are done."""
