"""Keeps `make test` short without dropping a case."""

import pytest


def slow_except(cases, *quick):
    assert set(quick) <= set(cases)
    return [case if case in quick else pytest.param(case, marks=pytest.mark.slow) for case in cases]
