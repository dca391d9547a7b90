"""What the benchmark sends: a trace from a file, or readings of an imagined fleet."""

import json
from pathlib import Path
from random import Random

from wakepost_gateway.errors import UserError
from wakepost_gateway.mqtt.topics import has_control_character, has_wildcard

SITE = "acme/farm"
INTERVAL_S = 900
LARGEST_TRACE = 200_000_000

Reading = tuple[str, bytes]


def generate(count: int, devices: int = 200) -> list[Reading]:
    """Each device's values wander by themselves, with sensor noise on top, and its clock wakes it a little unevenly."""
    random = Random(0)
    firsts = [random.randrange(100_000) for _ in range(devices)]
    levels = [
        [random.uniform(5, 30), random.uniform(30, 80), random.uniform(3.5, 4.1)] for _ in range(devices)
    ]
    names = [f"{SITE}/node-{random.getrandbits(24):06x}/telemetry" for _ in range(devices)]
    readings = []
    for number in range(count):
        wake, device = divmod(number, devices)
        level = levels[device] = [
            value + random.gauss(0, step)
            for value, step in zip(levels[device], (0.3, 1.0, 0.001), strict=True)
        ]
        reading = {
            "seq": firsts[device] + wake,
            "time": 1_800_000_000 + INTERVAL_S * number // devices + random.randrange(4),
            "battery": round(level[2] + random.gauss(0, 0.005), 2),
            "moisture": round(level[1] + random.gauss(0, 0.3), 1),
            "temperature": round(level[0] + random.gauss(0, 0.05), 2),
        }
        readings.append((names[device], json.dumps(reading, separators=(",", ":")).encode()))
    return readings


def read_trace(path: Path) -> list[Reading]:
    """Each line is a topic, a tab and a payload."""
    if path.stat().st_size > LARGEST_TRACE:
        raise UserError(f"{path} is larger than 200 MB. Give a part of it.")
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it again with the encoding UTF-8.") from None
    readings = []
    for number, line in enumerate(lines, 1):
        topic, tab, payload = line.partition("\t")
        if line.strip():
            if not tab or topic.count("/") < 2 or has_wildcard(topic) or has_control_character(topic):
                raise UserError(f"{path}, line {number}: write SITE/DEVICE/TYPE, a tab and the payload.")
            readings.append((topic, payload.encode()))
    if len({site_of(topic) for topic, _ in readings}) != 1:
        raise UserError(f"{path} must hold readings, all of one site.")
    return readings


def site_of(topic: str) -> str:
    return topic.rsplit("/", 2)[0]
