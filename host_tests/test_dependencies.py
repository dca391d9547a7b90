"""The dependencies in pyproject.toml, against what the source imports."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from wakepost_gateway import compiled as gateway
from wakepost_tools.sim import compiled as simulator

PYPROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text("utf-8"))
INSTALLED_WITH_MYPY = {"librt", "mypy-extensions"}


def imported_packages(path):
    for node in ast.walk(ast.parse(Path(path).read_bytes())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            modules = (
                [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
            )
            yield from (module.partition(".")[0] for module in modules)


def test_an_isolated_build_has_every_package_that_a_compiled_module_imports():
    """mypyc fails on a missing one, and the install then falls back to the interpreter."""
    sources = [*gateway.BUILD.sources.values(), *simulator.BUILD.sources.values()]
    packages = {package for path in sources for package in imported_packages(path)} - sys.stdlib_module_names
    distributions = packages_distributions()
    needed = {
        canonicalize_name(distributions[each][0]) for each in packages if not each.startswith("wakepost")
    }
    declared = {canonicalize_name(Requirement(each).name) for each in PYPROJECT["build-system"]["requires"]}
    assert needed - INSTALLED_WITH_MYPY <= declared
