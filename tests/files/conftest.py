import json

import pytest


@pytest.fixture
def save(tmp_path):
    """Writes bytes, text or a JSON value, and gives the path."""

    def write(content, name="traces.json"):
        if not isinstance(content, bytes | str):
            content = json.dumps(content)
        path = tmp_path / name
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return write
