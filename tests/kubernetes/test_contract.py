"""The engines' contract, on pods."""

import pytest

from tests.sandbox import test_engine

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]

globals().update({name: test for name, test in vars(test_engine).items() if name.startswith("test_")})
