"""A tree with a node for each topic level, so that matching visits only the branches that can match."""

from sys import intern
from typing import Generic, TypeVar

T = TypeVar("T")


class Node(Generic[T]):
    def __init__(self) -> None:
        self.value: T | None = None
        self.children: dict[str, Node[T]] = {}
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

    def set(self, key: str, value: T) -> None:
        node = self.node(key)
        if node is None or node.value is None:
            node = self.root
            node.count += 1
            for level in key.split("/"):
                if level not in node.children:
                    node.children[intern(level)] = Node()
                    self.nodes += 1
                node = node.children[level]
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
        found: list[Node[T] | None] = []
        nodes = [self.root]
        wildcards_match = not topic.startswith("$")  # [MQTT-4.7.2-1]
        for level in topic.split("/"):
            below: list[Node[T] | None] = []
            for node in nodes:
                below.append(node.children.get(level))
                if wildcards_match:
                    below.append(node.children.get("+"))
                    found.append(node.children.get("#"))
            nodes, wildcards_match = [child for child in below if child is not None], True
        for node in nodes:
            found.append(node)
            found.append(node.children.get("#"))
        return [end.value for end in found if end is not None and end.value is not None]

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
