from host_tests.support.programs.site import site, workdir  # noqa: F401
