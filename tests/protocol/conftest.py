"""Tests that use only `client`, `base` and `harness` can be pointed at any server that runs the scripted model."""

import pytest

pytest.register_assert_rewrite("tests.protocol.checks")
