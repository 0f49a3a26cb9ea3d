import os
from unittest import mock

import pytest

from tests.support.stacks import offline_environment


@pytest.fixture(autouse=True)
def offline():
    with mock.patch.dict(os.environ, offline_environment(), clear=True):
        yield
