import pytest
from http_server import Server


@pytest.fixture
def server(monkeypatch):
    """An empty server. Failed requests are repeated without a noticeable pause."""
    pytest.importorskip("aiohttp")
    pytest.importorskip("fsspec")
    monkeypatch.setattr("inbounds.image.io.remote.retries.FIRST_PAUSE", 0.001)
    with Server({}) as running:
        yield running
