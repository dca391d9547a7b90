"""Decides which group each login from `--logins` runs as."""

import re
from collections import Counter

from wakepost_tools.provision.provisioning import Provisioning
from wakepost_tools.sim.scenario.group_setup import GroupSetup


def assign_logins(
    setups: dict[str, GroupSetup], logins: list[Provisioning], count: int
) -> list[tuple[GroupSetup, Provisioning]]:
    """Chooses `count` logins. One named `GROUP` or `GROUP-NUMBER` runs that group, and others fill the rest."""
    named, others = [], []
    for login in logins:
        if setup := setups.get(re.sub(r"-\d+$", "", login.name)) or setups.get(login.name):
            named.append((setup, login))
        else:
            others.append(login)
    taken = Counter(setup.group.name for setup, _ in named)
    places = [setup for name, setup in setups.items() for _ in range(setup.group.devices - taken[name])]
    # With fewer places than logins, the scenario's own device names come first.
    own_names = {name for setup in setups.values() for name in setup.group.names()}
    named.sort(key=lambda pair: pair[1].name not in own_names)
    return [*named, *zip(places, others, strict=False)][:count]
