"""MQTT 5 packets, worked out byte by byte from the standard. Both codecs must agree with them.

MicroPython imports this too.
"""

_hex = bytes.fromhex

# Section 1.5.5, table 1-1.
VARIABLE_BYTE_INTEGERS = [
    (0, _hex("00")),
    (127, _hex("7f")),
    (128, _hex("80 01")),
    (16383, _hex("ff 7f")),
    (16384, _hex("80 80 01")),
    (2097151, _hex("ff ff 7f")),
    (2097152, _hex("80 80 80 01")),
    (268435455, _hex("ff ff ff 7f")),
]

# Client "d1", user "u", password "p", Clean Start, keep-alive 10 s; session expiry 10 s, Receive Maximum 2,
# Maximum Packet Size 256; a retained QoS 1 will "x" on "w", delayed by 30 s.
CONNECT = _hex("10 2e  0004 4d515454 05 ee 000a  0d 11 0000000a 21 0002 27 00000100  0002 6431") + _hex(
    "05 18 0000001e  0001 77  0001 78  0001 75  0001 70"
)
# Identifier 1, QoS 1, "21°" on "a/ñ".
PUBLISH_UTF8 = _hex("32 0d  0004 612fc3b1  0001  00  3231c2b0")
# Identifier 1, QoS 2, retained, "x" on "a"; expiry 60 s, response topic "r", correlation data 00 ff, k=v.
PUBLISH_PROPERTIES = _hex(
    "35 1c  0001 61  0001  15 02 0000003c 08 0001 72 09 0002 00ff 26 0001 6b 0001 76  78"
)
# QoS 0, "x" on "tank/level", setting alias 1 and then using it.
PUBLISH_SETTING_ALIAS = _hex("30 11  000a 74616e6b2f6c6576656c  03 23 0001  78")
PUBLISH_BY_ALIAS = _hex("30 07  0000  03 23 0001  78")
# Identifier 1, "a/#" at QoS 2 with No Local and no retained messages; subscription identifier 200.
SUBSCRIBE = _hex("82 0c  0001  03 0b c801  0003 612f23 26")
UNSUBSCRIBE = _hex("a2 08  0001  00  0003 612f23")
PUBREC = _hex("50 02 0001")
PUBREL = _hex("62 02 0001")
PUBCOMP = _hex("70 02 0001")
PINGREQ = _hex("c0 00")
PINGRESP = _hex("d0 00")
DISCONNECT = _hex("e0 00")
DISCONNECT_WITH_WILL = _hex("e0 01 04")

CONNACK = _hex("20 03 00 00 00")
CONNACK_SESSION_PRESENT = _hex("20 03 01 00 00")
# Bad user name or password, with the reason string "no".
CONNACK_REFUSED = _hex("20 08 00 86 05 1f 0002 6e6f")
SUBACK_REFUSED = _hex("90 04 0001 00 87")

# For identifier 1: each length that section 3.4.2 allows, with its reason code.
PUBACKS = [
    (_hex("40 02 0001"), 0x00),
    (_hex("40 03 0001 10"), 0x10),
    (_hex("40 03 0001 97"), 0x97),
    (_hex("40 04 0001 00 00"), 0x00),
    (_hex("40 09 0001 87 05 1f 0002 6e6f"), 0x87),
]
