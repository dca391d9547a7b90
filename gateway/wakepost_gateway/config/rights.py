"""The topics that a login may use. `broker/auth/rules.py` applies them."""

from wakepost_gateway.config.reader import Table
from wakepost_gateway.mqtt.reasons import ProtocolError
from wakepost_gateway.mqtt.topics import check_filter


class Rules(Table, omit_defaults=True):
    """Topic filters, in which `%c` stands for the client identifier and `%u` for the user name."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    deny: tuple[str, ...] = ()  # These may be neither read nor written, whatever the other two allow.

    def check(self) -> None:
        """Raises `ValueError` if a rule is not a topic filter."""
        for topic_filter in (*self.read, *self.write, *self.deny):
            try:
                check_filter(topic_filter)
            except ProtocolError as error:
                raise ValueError(f"{topic_filter!r} is not a topic filter: {error.detail}") from None


class Rights(Rules):
    # The `pattern` lines of an imported ACL file. They decide only what the rules above neither allow nor deny.
    patterns: Rules | None = None

    def check(self) -> None:
        super().check()
        if self.patterns is not None:
            self.patterns.check()

    def describe(self) -> str:
        text = _describe(self)
        has_patterns = self.patterns is not None and (self.patterns.read or self.patterns.write)
        return (
            f"{text}; by pattern, it {_describe(self.patterns)}" if self.patterns and has_patterns else text
        )


def _describe(rules: Rules) -> str:
    text = f"may read {', '.join(rules.read) or 'nothing'} and write {', '.join(rules.write) or 'nothing'}"
    return f"{text}, except {', '.join(rules.deny)}" if rules.deny else text
