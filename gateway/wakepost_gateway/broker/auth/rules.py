"""Matches topics and filters against a login's access rules, with `%c` and `%u` filled in for one client."""

import re
from typing import Final

from wakepost_gateway.config.rights import Rights, Rules
from wakepost_gateway.mqtt.topics import has_wildcard, matches, overlaps
from wakepost_gateway.mqtt.tree import TopicTree

DESCRIPTION_LENGTH: Final = 400  # It is logged with each refusal, and a login may have many rules.
FEW_RULES: Final = 8  # Any more are looked up in a tree.

_PLACEHOLDER: Final = re.compile(r"%(%?)([cu])")  # With a second %, it stands for the plain text %c or %u.


class Rule:
    def __init__(self, text: str) -> None:
        self.text = text
        # Every topic that the rule matches starts with this, which rules most topics out cheaply.
        self.start: str = re.split("[+#%]", text)[0].removesuffix("/")


class RuleList:
    """Many rules are also kept in a tree, where a level with a placeholder stands as +."""

    def __init__(self, texts: tuple[str, ...]) -> None:
        self.rules = [Rule(each) for each in texts]
        self._tree: TopicTree[list[Rule]] | None = None
        if len(texts) > FEW_RULES:
            tree: TopicTree[list[Rule]] = TopicTree()
            self._tree = tree
            for rule in self.rules:
                key = "/".join(["+" if "%" in level else level for level in rule.text.split("/")])
                if (alike := tree.get(key)) is None:
                    tree.add(key, [rule])
                else:
                    alike.append(rule)

    def candidates(self, topic: str, client_id: str, name: str) -> list[Rule]:
        """At least the rules that overlap a topic or a filter, once they are filled in."""
        if self._tree is None or topic.startswith("$") or has_wildcard(topic):
            return self.rules
        if not (_is_one_level(client_id) and _is_one_level(name)):
            return self.rules
        return [rule for alike in self._tree.filters_matching(topic) for rule in alike]


class Permission:
    """One kind of access, reading or writing. All clients of a login share it."""

    def __init__(
        self, allowed: tuple[str, ...], denied: tuple[str, ...], patterns: "Permission | None" = None
    ) -> None:
        self._allowed = RuleList(allowed)
        self._denied = RuleList(denied)
        self._patterns = patterns
        # Most rules end in their only wildcard, #. Unless something is denied, a prefix then settles the matter.
        stems = [] if denied else [rule[:-1] for rule in allowed if rule.endswith("#")]
        self._prefixes = [stem for stem in stems if "+" not in stem and "%" not in stem][:FEW_RULES]

    def covers(self, topic: str, client_id: str, name: str) -> bool:
        """Whether a topic is allowed. `topic` may also be a filter, and then all its topics must be."""
        for prefix in self._prefixes:
            if topic.startswith(prefix) and (prefix or not topic.startswith("$")):
                return True
        for rule in self._denied.candidates(topic, client_id, name):
            may_overlap = topic.startswith(rule.start) or has_wildcard(topic)
            if may_overlap and overlaps(_fill(rule.text, client_id, name), topic):
                return False
        for rule in self._allowed.candidates(topic, client_id, name):
            filled = _fill_safely(rule.text, client_id, name) if topic.startswith(rule.start) else ""
            if filled and matches(filled, topic):
                return True
        patterns = self._patterns_for(client_id, name)
        return patterns is not None and patterns.covers(topic, client_id, name)

    def filters(self, client_id: str, name: str) -> list[str]:
        """The filters that this client is allowed, before any denials."""
        own = [filled for rule in self._allowed.rules if (filled := _fill_safely(rule.text, client_id, name))]
        patterns = self._patterns_for(client_id, name)
        return own if patterns is None else own + patterns.filters(client_id, name)

    def _patterns_for(self, client_id: str, name: str) -> "Permission | None":
        """As in Mosquitto, no pattern at all applies to a client whose identifier or name holds + or #."""
        return None if has_wildcard(client_id) or has_wildcard(name) else self._patterns


class AccessRules:
    """A login's rights, prepared for matching."""

    def __init__(self, rights: Rights) -> None:
        patterns = rights.patterns or Rules()
        self.read = Permission(rights.read, rights.deny, Permission(patterns.read, patterns.deny))
        self.write = Permission(rights.write, rights.deny, Permission(patterns.write, patterns.deny))
        self.is_from_acl_file: bool = rights.patterns is not None
        # A Mosquitto bridge reports its state under $SYS, which the rule # does not match. So whoever may write
        # anything may also write that, unless the rules are an ACL file's, which must say so.
        is_writer = bool(rights.write) and not self.is_from_acl_file
        self.bridge_state = Permission(("$SYS/broker/connection/%c/state",) if is_writer else (), rights.deny)
        self.description: str = rights.describe()[:DESCRIPTION_LENGTH]


def literal(topic_filter: str) -> str:
    """The rule that matches this filter as it stands, even if it holds `%c` or `%u`."""
    return re.sub(r"%([cu])", r"%%\1", topic_filter)


def _is_one_level(text: str) -> bool:
    """Mosquitto's ACL files accept a / here, which lets `alice/x` into the topics of `alice`."""
    return "/" not in text and not has_wildcard(text)


def _fill(rule: str, client_id: str, name: str) -> str:
    """Returns "" if the rule needs an identifier or a name, and the client has none."""
    if "%" not in rule:
        return rule
    parts: list[str] = _PLACEHOLDER.split(rule)  # Text, and then an escape, a letter and text for each match.
    filled = parts[0]
    for index in range(1, len(parts), 3):
        letter = parts[index + 1]
        value = f"%{letter}" if parts[index] else client_id if letter == "c" else name
        if not value:
            return ""
        filled += value + parts[index + 2]
    return filled


def _fill_safely(rule: str, client_id: str, name: str) -> str:
    """Like `_fill`, but also returns "" if the identifier or the name would make the rule allow more than it says."""
    if "%" not in rule:
        return rule
    filled = _fill(rule, client_id if _is_one_level(client_id) else "", name if _is_one_level(name) else "")
    return "" if filled.startswith("$") and not rule.startswith("$") else filled
