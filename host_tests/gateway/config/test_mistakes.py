"""The error messages for a bad `wakepost.toml`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from wakepost_gateway.config.reader import read_table
from wakepost_gateway.config.schema import Config, load_config
from wakepost_gateway.errors import UserError

GOOD = """\
site = "acme/İzmir"
data_dir = "store"

[[listeners]]
url = "ws://127.0.0.1:1883"
origins = [
    "https://example.com",
]
"""


@pytest.fixture
def load(tmp_path):
    def load(content):
        path = tmp_path / "wakepost.toml"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_config(path)

    return load


def test_a_file_saved_on_windows_reads_the_same(load):
    assert load(GOOD.replace("\n", "\r\n").encode("utf-8-sig")) == load(GOOD)


def test_paths_are_relative_to_the_file(load, tmp_path):
    assert load(GOOD).data_dir == tmp_path / "store"


@pytest.mark.parametrize(
    ("added", "message"),
    [
        ("anonymus = true", "line 9: listeners[1].anonymus: unknown key. Did you mean anonymous?"),
        ('clock = "trusted"', "Or move it, since a key belongs to the [table] above it."),
        (
            'anonymous = "true"',
            "line 9: listeners[1].anonymous: must be true or false or a table, without quotes.",
        ),
        ("anonymous = True", "Write true or false, in small letters."),
        ("[[listeners]]\nanonymous = true", "line 9: listeners[2]: url is missing."),
        ("[types.telemetry]\nqos = 3", "line 10: types.telemetry.qos: must be at most 2."),
        (
            "[types.command]\nqos = 2\nretain = true",
            "line 11: types.command.retain: a retained command would",
        ),
        ('[types.alarm]\npriority = "frist"', "'frist' is not allowed. Did you mean first?"),
        ('[types.alarm]\nexpiry = "1,5h"', "line 10: types.alarm.expiry: '1,5h' is not a duration."),
        ("[types.alarm]\nexpiry = 15m", "Text, durations and sizes go in quotes"),
        ("[types.alarm]\nexpiry = nan", "line 10: types.alarm.expiry: must be a finite number."),
        (
            '[bridge]\nurls = "mqtt://cloud"',
            "line 10: bridge.urls: must be a list. Put it in square brackets",
        ),
        ("[types.telemtry]\npack = true", "line 9: types.telemtry: did you mean telemetry?"),
        ('[web]\nurl = "http://127.0.0.1:1883"', "http://127.0.0.1:1883 need the same port"),
        (
            '[bridge]\nurls = ["mqtt://cloud"]\nremap = { "plants/7" = "acme/İzmir" }',
            "line 11: bridge.remap: no type's topics begin with 'plants/7'",
        ),
        (
            '[types.all]\ntopic = "a/#"\n[types.orders]\nway = "down"\ntopic = "a/+/orders"',
            "line 13: types.orders.topic: all comes first",
        ),
        ("[[web]]", "line 9: web: must be a table. Head it with single brackets: [web]."),
        ("[limit]", "line 9: limit: unknown key. Did you mean limits?"),
        ('url = "mqtt://127.0.0.1"', "line 9: this key or table is already set further up."),
        ("cert = \u201cserver.pem\u201d", "Use straight quotes"),
        ('cert = "C:\\temp\\new.pem"', "line 9: listeners[1].cert: holds a backslash escape."),
        ("x = " + "[" * 5000, "nest too deeply"),
        ("x" + ".x" * 5000 + " = 1", "wakepost.toml"),
        ("#" * 300_000, "is larger than 256 kB"),
    ],
    ids=lambda text: ascii(text[:24]),
)
def test_a_mistake_is_named_with_its_place_and_the_fix(load, added, message):
    with pytest.raises(UserError) as raised:
        load(GOOD + added)
    assert message in str(raised.value)


def test_a_new_type_may_resemble_a_built_in_one_once_it_has_a_topic(load):
    types = load(GOOD + '[types.stats]\ntopic = "acme/İzmir/+/stats"').type_table()
    assert types.type_of("acme/İzmir/shed/stats").name == "stats"


@pytest.mark.parametrize("prefix", ["acme", "acme/İzmir/shed", "acme/İzmir/shed/alarm", "logs/a/b"])
def test_any_prefix_of_a_typed_topic_may_be_remapped(load, prefix):
    bridge = f'[bridge]\nurls = ["mqtt://cloud"]\nremap = {{ "{prefix}" = "far" }}'
    assert load(f'{GOOD}[types.log]\ntopic = "logs/#"\n{bridge}').bridge.remap == {prefix: "far"}


def test_another_encoding_is_named(load):
    with pytest.raises(UserError, match="Save it again with the encoding UTF-8"):
        load(GOOD.encode("utf-16"))


def test_a_mistyped_line_is_not_echoed(load):
    with pytest.raises(UserError) as raised:
        load(GOOD + "[bridge]\npassword = hunter2")
    assert "hunter2" not in str(raised.value)


keys = st.sampled_from(
    ["site", "listeners", "url", "urls", "limits", "types", "qos", "expiry", "bridge", "web", "cert", "remap"]
)
scalars = st.booleans() | st.integers() | st.floats() | st.text(max_size=5) | st.just("mqtt://a") | st.dates()
values = st.recursive(
    scalars, lambda inner: st.lists(inner, max_size=2) | st.dictionaries(keys, inner, max_size=3)
)


@given(st.dictionaries(keys, values, max_size=3))
def test_any_table_gives_a_configuration_or_a_message(tmp_path_factory, table):
    try:
        assert read_table({"site": "a"} | table, Config, "source", tmp_path_factory.getbasetemp()).site
    except UserError as error:
        assert str(error).startswith("source: ")
