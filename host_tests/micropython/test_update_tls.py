"""Updates of how a board trusts its gateway, with the real commands, gateway and TLS."""

import json

from host_tests.support.board.micropython import micropython
from host_tests.support.board.updating import write_driver
from host_tests.support.programs.site import run
from wakepost_tools.provision.certificates import Authority


def test_an_update_brings_another_authority_and_changes_the_kind_of_tls(site):
    options = ["--wifi", "home", "--sensor", write_driver(1), "--tls", "certificate"]
    run("flash", "shed", "--output", "board", *options)
    site.start()

    def wake():
        assert '"error"' not in micropython("-m", "wakepost_node.hw.unix", site.folder / "board", 900_000)

    def update(*options):
        run("update", "shed", *options)
        for _ in range(3):
            wake()
        return json.loads((site.folder / "board/wakepost.json").read_text())

    wake()
    (folder := site.folder / "next").mkdir()
    (successor := Authority(folder)).create("next")
    site.ca.write_bytes(site.ca.read_bytes() + successor.cert.read_bytes())
    trusted = site.folder / "board" / update("--host", "localhost")["ca"]
    assert trusted.read_bytes() == site.ca.read_bytes()
    assert len(update("--tls", "psk")["psk"]) == 32
    trusted.unlink()
    wake()
