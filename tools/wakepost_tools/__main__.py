"""The entry point of `wakepost`."""

from importlib import import_module
from pkgutil import walk_packages

from wakepost_tools import commands


def main() -> None:
    for module in walk_packages(commands.__path__, f"{commands.__name__}."):
        import_module(module.name)
    commands.wakepost(prog_name="wakepost")


if __name__ == "__main__":
    main()
