from host_tests.support.programs.site import desk, site  # noqa: F401
