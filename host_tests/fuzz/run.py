"""Fuzzes one target, guided by coverage: `python -m host_tests.fuzz.run decoder|broker -max_total_time=60`.

The other arguments are libFuzzer's. An input that fails is saved as `crash-*`; give that file to replay it.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import atheris


def main(name, *arguments):
    os.environ["WAKEPOST_INTERPRETED"] = "1"  # Only bytecode can be instrumented.
    with atheris.instrument_imports(include=["wakepost_gateway"]):
        from host_tests.fuzz.targets import TARGETS

    target, seeds = TARGETS[name]
    with TemporaryDirectory() as folder:
        paths = [Path(folder, str(number)) for number in range(len(seeds))]
        for path, seed in zip(paths, seeds, strict=True):
            path.write_bytes(seed)
        options = [f"-seed_inputs={','.join(map(str, paths))}", "-max_len=600", "-timeout=20"]
        atheris.Setup([sys.argv[0], *options, *arguments], target)
        atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
