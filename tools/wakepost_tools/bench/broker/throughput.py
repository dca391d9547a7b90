"""Measures rate, CPU, latency and memory for a workload. The brokers alternate, so machine noise affects both."""

from collections.abc import Callable
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from pathlib import Path

from wakepost_gateway.errors import UserError
from wakepost_tools.bench.broker import brokers
from wakepost_tools.bench.broker.load import Load
from wakepost_tools.bench.broker.workloads import Workload
from wakepost_tools.bench.servers import Server, scratch_in

Starter = Callable[[Path, Workload], AbstractContextManager[Server]]

BROKERS: dict[str, Starter] = {"Wakepost": brokers.wakepost, "Mosquitto": brokers.mosquitto}


@dataclass(frozen=True)
class Figures:
    delivered_per_s: float
    cpu_us: float  # For each delivery.
    p50_ms: float
    p99_ms: float
    memory_mb: float
    disk_bytes: float  # Written for each delivery.


def measure(broker: Server, workload: Workload, seconds: float) -> Figures:
    """Runs the workload once. Raises `UserError` if any message went missing, since such a run is not valid."""
    with closing(Load(workload, broker.port, broker.tls)) as load:
        load.connect()
        cpu_s, disk_bytes = broker.cpu_s(), broker.disk_bytes()
        counts = load.run(seconds)
        if counts.missing or not counts.delivered:
            raise UserError(f"{counts.missing} deliveries or acknowledgements went missing")
        return Figures(
            counts.delivered / counts.seconds,
            (broker.cpu_s() - cpu_s) * 1e6 / counts.delivered,
            _percentile(counts.latencies, 0.50) * 1000,
            _percentile(counts.latencies, 0.99) * 1000,
            broker.memory_mb(),
            (broker.disk_bytes() - disk_bytes) / counts.delivered,
        )


def compare(workload: Workload, seconds: float, rounds: int, scratch: Path) -> dict[str, Figures | str]:
    """Each broker's median run or, if all its runs failed, the last error."""
    runs: dict[str, list[Figures]] = {name: [] for name in BROKERS}
    outcomes: dict[str, Figures | str] = {}
    for _ in range(rounds):
        for name, start in BROKERS.items():
            try:
                with scratch_in(scratch) as folder, start(folder, workload) as broker:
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
