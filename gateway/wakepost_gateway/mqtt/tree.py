"""A tree with a node for each topic level, so that matching visits only the branches that can match."""

from sys import intern
from typing import Any, Final, Generic, TypeVar

T = TypeVar("T")

_NO_CHILDREN: Final[dict[str, Any]] = {}  # All leaves share it, so it must stay empty.


class Node(Generic[T]):
    def __init__(self) -> None:
        self.value: T | None = None
        self.children: dict[str, Node[T]] = _NO_CHILDREN
        self.count = 0  # How many values this node and its descendants hold.


class TopicTree(Generic[T]):
    """A mapping whose keys are all topics, or all filters."""

    def __init__(self) -> None:
        self.root: Node[T] = Node()
        self.nodes = 0

    def node(self, key: str) -> Node[T] | None:
        node = self.root
        for level in key.split("/"):
            child = node.children.get(level)
            if child is None:
                return None
            node = child
        return node

    def get(self, key: str) -> T | None:
        node = self.node(key)
        return None if node is None else node.value

    def add(self, key: str, value: T) -> None:
        """Adds a key, which must not be present."""
        node = self.root
        node.count += 1
        for level in key.split("/"):
            child = node.children.get(level)
            if child is None:
                if node.children is _NO_CHILDREN:
                    node.children = {}
                child = node.children[intern(level)] = Node()
                self.nodes += 1
            node = child
            node.count += 1
        node.value = value

    def remove(self, key: str) -> None:
        """Removes a key, which must be present, and any nodes that this leaves empty."""
        node = self.root
        node.count -= 1
        for level in key.split("/"):
            child = node.children[level]
            child.count -= 1
            if not child.count:
                del node.children[level]
                self.nodes -= 1
            node = child
        node.value = None

    def filters_matching(self, topic: str) -> list[T]:
        """In a tree of filters, the values of those that match a topic."""
        found: list[T] = []
        nodes = [self.root]
        wildcards_match = not topic.startswith("$")  # [MQTT-4.7.2-1]
        for level in topic.split("/"):
            below: list[Node[T]] = []
            for node in nodes:
                if (child := node.children.get(level)) is not None:
                    below.append(child)
                if wildcards_match:
                    if (child := node.children.get("+")) is not None:
                        below.append(child)
                    _append_value(found, node.children.get("#"))
            nodes, wildcards_match = below, True
        for node in nodes:
            _append_value(found, node)
            _append_value(found, node.children.get("#"))
        return found

    def topics_matching(self, topic_filter: str) -> list[T]:
        """In a tree of topics, the values of those that a filter matches."""
        nodes = [self.root]
        for level in topic_filter.split("/"):
            if level == "+":
                nodes = [child for node in nodes for child in self._wildcard_children(node)]
            elif level == "#":
                for node in nodes:  # The list grows during the loop, until it holds every descendant.
                    if node.children:
                        nodes.extend(self._wildcard_children(node))
            else:
                nodes = [node.children[level] for node in nodes if level in node.children]
        return [node.value for node in nodes if node.value is not None]

    def _wildcard_children(self, node: Node[T]) -> list[Node[T]]:
        """The children that a wildcard matches: all but first levels that start with $ [MQTT-4.7.2-1]."""
        if node is self.root:
            return [child for level, child in node.children.items() if not level.startswith("$")]
        return list(node.children.values())


def _append_value(values: list[T], node: Node[T] | None) -> None:
    if node is not None and node.value is not None:
        values.append(node.value)
