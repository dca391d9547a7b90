"""Names for the property identifiers of section 2.2.2.2 that callers use.

Properties are a dict from identifier to an integer or bytes. `USER` holds a list of (name, value).
"""

PAYLOAD_FORMAT = 0x01
MESSAGE_EXPIRY = 0x02
CONTENT_TYPE = 0x03
RESPONSE_TOPIC = 0x08
CORRELATION_DATA = 0x09
SUBSCRIPTION_ID = 0x0B
SESSION_EXPIRY = 0x11
WILL_DELAY = 0x18
REASON_STRING = 0x1F
TOPIC_ALIAS_MAXIMUM = 0x22
USER = 0x26

# Subscription options, to add to a QoS (section 3.8.3.1).
NO_LOCAL = 0x04
RETAIN_AS_PUBLISHED = 0x08
RETAINED_IF_NEW = 0x10
NO_RETAINED = 0x20
