"""Code that several test files share. Shared fixtures are in the `conftest.py` files."""

import pytest

pytest.register_assert_rewrite("tests.helpers.datasets", "tests.helpers.edf")
