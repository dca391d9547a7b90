"""`wakepost bench device`."""

from wakepost_tools.commands import bench


@bench.command()
def device() -> None:
    """Measure the firmware beside umqtt.simple, on unix MicroPython against Mosquitto."""
    from wakepost_tools.bench.device.report import run

    run()
