"""Runs on MicroPython: puts the stand-ins in place, mounts the board's folder as `/` and runs `main.py`."""

import os
import sys

import fake_esp32
import fake_flash
import fake_machine
import fake_network
import fake_os
import fake_sensors
import fake_socket
import fake_thread
import fake_time
import vfs
import world

sys.modules.update(
    machine=fake_machine,
    esp32=fake_esp32.module(),
    network=fake_network,
    os=fake_os,
    socket=fake_socket,
    time=fake_time,
    _thread=fake_thread,
    dht=fake_sensors,
    ds18x20=fake_sensors,
    onewire=fake_sensors,
)
if world.state.get("tls_out_of_memory"):
    sys.modules["tls"] = fake_socket.OutOfMemoryTls()

folder = fake_flash.mount(sys.argv[1]) if world.state.get("littlefs") else vfs.VfsPosix(sys.argv[1])
vfs.umount("/")
vfs.mount(folder, "/")
os.chdir("/")
sys.path[:] = ["", "/lib"]
try:
    with open("/main.py") as file:
        exec(file.read(), {"__name__": "__main__"})
except BaseException as error:
    sys.print_exception(error)
world.end("repl", reset_cause=2)
