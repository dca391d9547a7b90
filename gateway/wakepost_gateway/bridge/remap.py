"""Translates between local topics and the cloud's, by the `remap` setting.

A prefix matches whole topic levels only, and the longest matching prefix is used.
"""

from wakepost_gateway.mqtt.topics import matches


class Remap:
    def __init__(self, prefixes: dict[str, str]) -> None:
        self._up = sorted(prefixes.items(), key=lambda pair: -len(pair[0]))
        self._down = sorted([(cloud, local) for local, cloud in self._up], key=lambda pair: -len(pair[0]))

    def up(self, topic: str) -> str:
        """The cloud's name for a local topic."""
        return _replace_prefix(self._up, topic)

    def down(self, topic: str) -> str | None:
        """The local name for a cloud topic, or None if no local topic maps to it."""
        local = _replace_prefix(self._down, topic)
        return local if self.up(local) == topic else None

    def filters(self, topic_filter: str) -> list[str]:
        """The cloud filters that together cover a local filter.

        There may be several. If `site/d1` maps to `pump`, then `site/+/command` also needs `pump/command`.
        """
        levels, found = topic_filter.split("/"), [self.up(topic_filter)]
        for local, cloud in self._up:
            depth = local.count("/") + 1
            if matches("/".join(levels[:depth]), local):
                found.append("/".join([cloud, *(["#"] if "#" in levels[:depth] else levels[depth:])]))
        return list(dict.fromkeys(found))


def _replace_prefix(pairs: list[tuple[str, str]], topic: str) -> str:
    for old, new in pairs:
        if topic.startswith(old) and topic[len(old) : len(old) + 1] in ("", "/"):
            return new + topic[len(old) :]
    return topic
