from host_tests.support.gateway.web import start_web  # noqa: F401
