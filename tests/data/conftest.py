"""Fixtures for the tests of `stgraph_kd.data`."""

import pytest

from tests.helpers.epochs import eyes_closed_or_open


@pytest.fixture
def epochs():
    return eyes_closed_or_open()
