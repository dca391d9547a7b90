"""Rates, CPU, latency and memory under each workload. The brokers take turns, so both meet the same machine."""

from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from wakepost_gateway.errors import UserError
from wakepost_tools.bench.broker import brokers
from wakepost_tools.bench.broker.brokers import BrokerProcess
from wakepost_tools.bench.broker.load import Load
from wakepost_tools.bench.broker.workloads import Workload

Starter = Callable[[Path, Workload], AbstractContextManager[BrokerProcess]]

BROKERS: dict[str, Starter] = {"Wakepost": brokers.wakepost, "Mosquitto": brokers.mosquitto}


@dataclass(frozen=True)
class Figures:
    delivered_per_s: float
    cpu_us: float  # Like `disk_bytes`, for each delivery.
    p50_ms: float
    p99_ms: float
    memory_mb: float
    disk_bytes: float


def measure(broker: BrokerProcess, workload: Workload, seconds: float) -> Figures:
    """Raises `UserError` if any message went missing, since such a run does not count."""
    with closing(Load(workload, broker.port, broker.tls)) as load:
        load.connect()
        cpu_s, disk_bytes = broker.cpu_s(), broker.disk_bytes()
        tally = load.run(seconds)
        if tally.missing or not tally.delivered:
            raise UserError(f"{tally.missing} deliveries or acknowledgements went missing")
        return Figures(
            tally.delivered / tally.seconds,
            (broker.cpu_s() - cpu_s) * 1e6 / tally.delivered,
            _percentile(tally.latencies, 0.50) * 1000,
            _percentile(tally.latencies, 0.99) * 1000,
            broker.memory_mb(),
            (broker.disk_bytes() - disk_bytes) / tally.delivered,
        )


def compare(workload: Workload, seconds: float, rounds: int, scratch: Path) -> dict[str, Figures | str]:
    """Each broker's median run or, if none counted, why not."""
    runs: dict[str, list[Figures]] = {name: [] for name in BROKERS}
    outcomes: dict[str, Figures | str] = {}
    for _ in range(rounds):
        for name, start in BROKERS.items():
            try:
                with TemporaryDirectory(dir=scratch) as folder, start(Path(folder), workload) as broker:
                    runs[name].append(measure(broker, workload, seconds))
            except (UserError, OSError) as error:
                outcomes[name] = str(error).strip().splitlines()[-1]
    for name, counted in runs.items():
        if counted:
            outcomes[name] = sorted(counted, key=lambda run: run.delivered_per_s)[(len(counted) - 1) // 2]
    return {name: outcomes[name] for name in BROKERS}


def _percentile(weighted: list[tuple[float, int]], share: float) -> float:
    left = share * sum(weight for _, weight in weighted)
    return next(value for value, weight in sorted(weighted) if (left := left - weight) <= 0)
