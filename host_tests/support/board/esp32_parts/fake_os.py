"""`os`, whose random bytes differ from boot to boot but not from run to run."""

import os as real
import random

import world

random.seed(world.state["boots"])


def urandom(count):
    return bytes(random.getrandbits(8) for _ in range(count))


def __getattr__(name):
    return getattr(real, name)
