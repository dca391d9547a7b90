from host_tests.support.gateway.web import module_web, start_web  # noqa: F401
