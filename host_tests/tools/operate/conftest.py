import pytest

from host_tests.support.gateway.web import module_web, start_web  # noqa: F401


@pytest.fixture
def gateway(module_web, monkeypatch):  # noqa: F811
    """The module's gateway, which commands find without `-c`."""
    monkeypatch.setenv("WAKEPOST_CONFIG", str(module_web.config))
    return module_web
