"""The API finds retained messages a few at a time, and finds the same ones as a subscription."""

from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from wakepost_gateway.mqtt.tree import TopicTree
from wakepost_gateway.web.api.topics import _walk


def joined(*levels):
    return st.lists(st.sampled_from(levels), min_size=1, max_size=3).map("/".join)


@given(
    st.sets(joined("a", "b", "", "$a")), joined("a", "", "+", "$a", "#").filter(lambda text: "#/" not in text)
)
def test_the_walk_agrees_with_a_subscription_and_is_in_order(topics, topic_filter):
    tree = TopicTree()
    for topic in topics:
        tree.add(topic, SimpleNamespace(message=topic))

    expected = sorted(
        (each.message for each in tree.topics_matching(topic_filter)), key=lambda each: each.split("/")
    )
    assert [topic for some in _walk(tree.root, topic_filter) for topic in some] == expected
