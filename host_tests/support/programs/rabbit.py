"""A RabbitMQ cluster with its MQTT plugin. Everything listens on loopback, Erlang's own ports too."""

import os
import secrets
import signal
import subprocess

from host_tests.support.programs.fetch import fetch
from host_tests.support.programs.processes import Server, eventually, free_port

LOOPBACK = "-kernel inet_dist_use_interface {127,0,0,1} -start_epmd false"


class Cluster:
    def __init__(self, folder, size=3):
        self._folder = folder
        self._programs = fetch("rabbitmq", ["rabbitmq-server 4.*"]) / "bin"
        port = free_port()
        self._epmd = Server(
            folder, port, [self._programs / "epmd", "-address", "127.0.0.1", "-port", str(port)]
        )
        self._names = [f"node{number}@localhost" for number in range(size)]
        self._environment = os.environ | {
            "PATH": f"{self._programs}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(folder),
            "ERL_EPMD_ADDRESS": "127.0.0.1",
            "ERL_EPMD_PORT": str(port),
            "ERL_FLAGS": f"{LOOPBACK} +S 1 +sbwt none",  # Also for the helper nodes that RabbitMQ starts.
        }
        self._processes = []
        self.urls = []

    def __enter__(self):
        (self._folder / ".erlang.cookie").touch(0o600)
        (self._folder / ".erlang.cookie").write_text(secrets.token_hex(16))
        self._epmd.start()
        try:
            for name in self._names:
                self._start(name)
            for name, process in zip(self._names, self._processes, strict=True):
                _await_start(process, self._folder / name / "log")
            log = self._folder / self._names[0] / "log"
            eventually(lambda: all(f"node {name} up" in log.read_text() for name in self._names[1:]), 120)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        for number in range(len(self._processes)):
            self.kill(number)
        self._epmd.kill()

    def kill(self, number):
        """Its start script and the Erlang machine under it are one process group."""
        process = self._processes[number]
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def _start(self, name):
        folder, port = self._folder / name, free_port()
        folder.mkdir()
        peers = [
            f"cluster_formation.classic_config.nodes.{n} = {peer}" for n, peer in enumerate(self._names, 1)
        ]
        settings = [
            "listeners.tcp = none",
            f"mqtt.listeners.tcp.1 = 127.0.0.1:{port}",
            "mqtt.durable_queue_type = quorum",
            "distribution.listener.interface = 127.0.0.1",
            "cluster_formation.peer_discovery_backend = classic_config",
        ]
        (folder / "rabbitmq.conf").write_text("\n".join([*settings, *peers, ""]))
        (folder / "plugins").write_text("[rabbitmq_mqtt].\n")
        variables = {
            "NODENAME": name,
            "DIST_PORT": free_port(),
            "CONFIG_FILE": folder / "rabbitmq.conf",
            "ENABLED_PLUGINS_FILE": folder / "plugins",
            "MNESIA_BASE": folder,
            "LOGS": "-",
        }
        environment = self._environment | {f"RABBITMQ_{key}": str(value) for key, value in variables.items()}
        log = folder / "log"
        with log.open("w") as output:
            process = subprocess.Popen(
                [self._programs / "rabbitmq-server"],
                env=environment,
                cwd=folder,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self._processes.append(process)
        self.urls.append(f"mqtt://127.0.0.1:{port}")


def _await_start(process, log):
    eventually(lambda: "Server startup complete" in log.read_text() or process.poll() is not None, 300)
    assert process.poll() is None, log.read_text()
