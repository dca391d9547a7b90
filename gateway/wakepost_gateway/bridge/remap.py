"""Topics as the cloud names them. A prefix is whole levels, and the longest that fits is used."""

from wakepost_gateway.mqtt.topics import matches


class Remap:
    def __init__(self, prefixes: dict[str, str]) -> None:
        self._up = sorted(prefixes.items(), key=lambda pair: -len(pair[0]))
        self._down = sorted([(cloud, local) for local, cloud in self._up], key=lambda pair: -len(pair[0]))

    def up(self, topic: str) -> str:
        return _replace(self._up, topic)

    def down(self, topic: str) -> str | None:
        """None if no local topic has this name in the cloud."""
        local = _replace(self._down, topic)
        return local if self.up(local) == topic else None

    def filters(self, topic_filter: str) -> list[str]:
        """What to subscribe to in the cloud. A prefix may reach below a wildcard, and so need one of its own."""
        levels, found = topic_filter.split("/"), [self.up(topic_filter)]
        for local, cloud in self._up:
            depth = local.count("/") + 1
            if matches("/".join(levels[:depth]), local):
                found.append("/".join([cloud, *(["#"] if "#" in levels[:depth] else levels[depth:])]))
        return list(dict.fromkeys(found))


def _replace(pairs: list[tuple[str, str]], topic: str) -> str:
    for old, new in pairs:
        if topic.startswith(old) and topic[len(old) : len(old) + 1] in ("", "/"):
            return new + topic[len(old) :]
    return topic
