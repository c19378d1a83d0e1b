import pytest

from netfold import settings


@pytest.fixture(autouse=True)
def _no_cache(monkeypatch):
    """No test here would read what it stored."""
    monkeypatch.setenv(settings.CACHE_MEGABYTES.variable, "0")
