"""The readings that the benchmark sends: a trace from a file, or generated ones."""

import csv
import json
from pathlib import Path
from random import Random

from wakepost_gateway.errors import UserError
from wakepost_gateway.mqtt.topics import has_control_character, has_wildcard
from wakepost_tools.bench.client import Reading

SITE = "acme/farm"
INTERVAL_S = 900
MAX_TRACE_BYTES = 200_000_000


def generate(count: int, devices: int = 200) -> list[Reading]:
    """Each device's values follow a random walk with sensor noise, and its report times have a little jitter."""
    random = Random(0)
    first_seqs = [random.randrange(30_000_000_000, 40_000_000_000) for _ in range(devices)]
    levels = [
        [random.uniform(5, 30), random.uniform(30, 80), random.uniform(3.5, 4.1)] for _ in range(devices)
    ]
    topics = [f"{SITE}/node-{random.getrandbits(24):06x}/telemetry" for _ in range(devices)]
    readings = []
    for number in range(count):
        wake, device = divmod(number, devices)
        level = levels[device] = [
            value + random.gauss(0, step)
            for value, step in zip(levels[device], (0.3, 1.0, 0.001), strict=True)
        ]
        reading = {
            "seq": first_seqs[device] + wake,
            "time": 1_800_000_000 + INTERVAL_S * number // devices + random.randrange(4),
            "battery": round(level[2] + random.gauss(0, 0.005), 2),
            "moisture": round(level[1] + random.gauss(0, 0.3), 1),
            "temperature": round(level[0] + random.gauss(0, 0.05), 2),
        }
        readings.append((topics[device], json.dumps(reading, separators=(",", ":")).encode()))
    return readings


def read_trace(path: Path) -> list[Reading]:
    """Each line is a topic, a tab and a payload, quoted or not."""
    if path.stat().st_size > MAX_TRACE_BYTES:
        raise UserError(f"{path} is larger than 200 MB. Give a part of it.")
    readings = []
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.reader(file, csv.excel_tab)
        try:
            for row in rows:
                if cells := [cell.strip() for cell in row if cell.strip()]:
                    if len(cells) != 2 or not _is_topic(cells[0]):
                        raise csv.Error("write SITE/DEVICE/TYPE, a tab and the payload")
                    readings.append((cells[0], cells[1].encode()))
        except csv.Error as error:
            raise UserError(f"{path}, line {rows.line_num}: {error}.") from None
        except UnicodeDecodeError:
            raise UserError(f"{path} is not UTF-8 text. Save it again with the encoding UTF-8.") from None
    if len({site_of(topic) for topic, _ in readings}) != 1:
        raise UserError(f"{path} must hold readings, all of one site.")
    return readings


def site_of(topic: str) -> str:
    return topic.rsplit("/", 2)[0]


def _is_topic(text: str) -> bool:
    return text.count("/") >= 2 and not has_wildcard(text) and not has_control_character(text)
