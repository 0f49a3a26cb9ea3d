import os
from unittest import mock

import pytest

from tests.support.stacks import offline_environment


@pytest.fixture(autouse=True)
def offline():
    with mock.patch.dict(os.environ, offline_environment(), clear=True):
        yield


# Each module defines `provider_and_spans`, with its own framework instrumented.
@pytest.fixture
def provider(provider_and_spans):
    return provider_and_spans[0]


@pytest.fixture
def spans(provider_and_spans):
    return provider_and_spans[1]
