"""Topic matching and the topic tree, against the standard's examples and a naive model (section 4.7)."""

import re
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wakepost_gateway.mqtt.reasons import ProtocolError
from wakepost_gateway.mqtt.topics import check_filter, matches
from wakepost_gateway.mqtt.tree import TopicTree


def all_paths(levels, max_depth):
    paths = ("/".join(path) for depth in range(max_depth) for path in product(levels, repeat=depth + 1))
    return [path for path in paths if path]


TOPICS = all_paths(["a", "b", "", "$c"], 4)
FILTERS = [each for each in all_paths(["a", "", "$c", "+", "#"], 3) if "#" not in each[:-1]]


def model(topic_filter, topic):
    pattern = re.escape(topic_filter).replace(r"\+", "[^/]*").replace(r"/\#", "(/.*)?").replace(r"\#", ".*")
    return bool(re.fullmatch(pattern, topic)) and not (topic[0] == "$" and topic_filter[0] in "+#")


MATCHED = {each: {topic for topic in TOPICS if model(each, topic)} for each in FILTERS}


@pytest.mark.parametrize(
    ("topic_filter", "matching", "others"),
    [
        ("site/barn/#", ["site/barn", "site/barn/", "site/barn/door/left"], ["site", "site/barns"]),
        ("site/+", ["site/", "site/barn"], ["site", "site/barn/door"]),
        ("+/+", ["/barn", "/"], ["barn", "$SYS/uptime"]),
        ("+", ["barn"], ["/barn"]),
        ("#", ["/", "barn/$door"], ["$SYS", "$SYS/uptime"]),
        ("$SYS/#", ["$SYS", "$SYS/broker/uptime"], ["SYS"]),
    ],
)
def test_each_rule_of_matching(topic_filter, matching, others):
    for match in (matches, model):
        assert [topic for topic in matching + others if match(topic_filter, topic)] == matching


def test_every_short_filter_matches_what_the_model_does():
    assert {each: {topic for topic in TOPICS if matches(each, topic)} for each in FILTERS} == MATCHED


def test_a_filter_covers_another_only_if_it_matches_all_that_the_other_does():
    """Access control relies on this."""
    for allowed, requested in product(FILTERS, repeat=2):
        assert not matches(allowed, requested) or MATCHED[requested] <= MATCHED[allowed], (allowed, requested)
    assert all(matches(each, each) for each in FILTERS)


def test_a_filter_is_valid_exactly_when_its_wildcards_stand_alone_and_any_hash_is_last():
    def is_valid(text):
        try:
            check_filter(text)
        except ProtocolError:
            return False
        return True

    for text in ("".join(each) for length in range(6) for each in product("a/+#", repeat=length)):
        assert is_valid(text) == bool(text and re.fullmatch(r"((a*|\+)/)*(a*|\+|#)", text)), text


def toggled(keys):
    """Adds each key that is absent and removes each that is present. Returns the tree, and the keys left in it."""
    tree, present = TopicTree(), set()
    for key in keys:
        tree.remove(key) if key in present else tree.add(key, key)
        present ^= {key}
    return tree, present


def histories(keys):
    return st.lists(st.sampled_from(keys), min_size=1, max_size=20).flatmap(
        lambda few: st.lists(st.sampled_from(few), max_size=40)
    )


@given(histories(FILTERS))
def test_a_tree_of_filters_finds_each_match_once(history):
    tree, present = toggled(history)
    for topic in TOPICS[::3]:
        assert sorted(tree.filters_matching(topic)) == sorted(
            each for each in present if topic in MATCHED[each]
        )


@given(histories(TOPICS))
def test_a_tree_of_topics_finds_each_match_once(history):
    tree, present = toggled(history)
    for topic_filter in FILTERS:
        assert sorted(tree.topics_matching(topic_filter)) == sorted(present & MATCHED[topic_filter])


@given(histories(TOPICS))
def test_an_emptied_tree_keeps_no_branch(history):
    tree, _ = toggled(history * 2)
    assert all(tree.node(key.split("/")[0]) is None for key in history)
