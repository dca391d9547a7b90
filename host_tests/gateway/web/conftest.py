from host_tests.support.web import module_web, start_web  # noqa: F401
