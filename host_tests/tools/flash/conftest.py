from host_tests.support.site import desk, site  # noqa: F401
