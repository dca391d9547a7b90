"""Raises a problem for each of the gateway's certificates that is near its end."""

from datetime import datetime
from pathlib import Path

from wakepost_gateway.config.schema import Config, rsa_file_beside
from wakepost_gateway.services import Services

WARNING_S = 30 * 86_400
CRITICAL_S = 7 * 86_400
CHECK_INTERVAL_S = 3600
NO_CLOCK_INTERVAL_S = 60
PROBLEM = "certificate/"


class CertificateExpiry:
    def __init__(self, services: Services, config: Config) -> None:
        self._clock, self._problems = services.clock, services.problems
        self._files = _certificate_files(config)
        self._timer = services.timers.new(self._check)
        self.reload()

    def reload(self) -> None:
        """Call whenever the gateway loads its certificates, so that this checks those that are in use."""
        self._ends = {path: end for path in self._files if (end := _read_end(path)) is not None}
        self._check()

    def _check(self) -> None:
        unix = self._clock.unix()
        self._timer.set(self._clock.now + (NO_CLOCK_INTERVAL_S if unix is None else CHECK_INTERVAL_S))
        if unix is None:
            return
        ending = {
            f"{PROBLEM}{path}": (path, end)
            for path, end in self._ends.items()
            if end.timestamp() < unix + WARNING_S
        }
        for problem in self._problems.starting_with(PROBLEM):
            if problem.key not in ending:
                self._problems.resolve(problem.key)
        for key, (path, end) in ending.items():
            left_s = end.timestamp() - unix
            verb = "expires" if left_s > 0 else "expired"
            text = f"The certificate {path.name} {verb} on {end:%Y-%m-%d}. {self._files[path]}"
            self._problems.report(key, "critical" if left_s < CRITICAL_S else "warning", text)


def _certificate_files(config: Config) -> dict[Path, str]:
    """Each file, and what to do about it."""
    served = [each.cert for each in (*config.listeners, config.web) if each and each.cert]
    others = [each.client_ca for each in config.listeners]
    others += [config.bridge.cert, config.bridge.ca] if config.bridge else []
    renew = "Run `wakepost renew`, or replace the file and reload the gateway"
    files = {path: "Replace the file, and restart the gateway" for path in others if path}
    return files | {path: renew for cert in served for path in (cert, rsa_file_beside(cert))}


def _read_end(path: Path) -> datetime | None:
    """A chain ends with the first of its certificates to expire. Loading the file reports any fault in it."""
    from wakepost_gateway.net.tls.openssl import certificate_ends  # A gateway with no TLS saves that memory.

    try:
        return min(certificate_ends(path.read_bytes()), default=None)
    except (OSError, ValueError):
        return None
