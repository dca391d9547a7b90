"""A real gateway sends through Apprise to an SMTP server and an HTTP server on loopback."""

import asyncio
import json
from datetime import UTC, datetime, timedelta
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from queue import Queue
from threading import Event, Thread

import pytest
from aiosmtpd.controller import Controller
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from host_tests.support.gateway.web import MARKUP, SITE, report, request, web_gateway
from host_tests.support.programs.processes import eventually, free_port, wakepost
from wakepost_gateway.config.notify import NotifySettings
from wakepost_gateway.config.schema import load_config
from wakepost_gateway.errors import UserError
from wakepost_gateway.notify.wording import Notification
from wakepost_gateway.process import notifications

SECRET = "s3cret-t0ken"
ALARM = {"seq": 1, "field": "temperature", "level": "high", "value": -12.5, "limit": -15}


@pytest.fixture
def hook():
    """An HTTP server that answers once `may_answer` is set. It refuses a path that ends in /busy."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            status = 503 if self.path.endswith("/busy") else 200
            if status == 200:
                server.received.put(json.loads(body))
            server.may_answer.wait()
            self.send_error(status, explain=self.path)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.received, server.may_answer = Queue(), Event()
        server.url = f"json://user:{SECRET}@127.0.0.1:{server.server_port}/{SECRET}"
        server.may_answer.set()
        Thread(target=server.serve_forever, args=(0.02,)).start()
        yield server
        server.may_answer.set()
        server.shutdown()


@pytest.fixture
def smtp():
    class Handler:
        async def handle_DATA(self, server, session, envelope):
            controller.received.put(message_from_bytes(envelope.content, policy=policy.default))
            return "250 OK"

    controller = Controller(
        Handler(), "127.0.0.1", free_port(), server_hostname="localhost", ready_timeout=20
    )
    controller.received = Queue()
    controller.url = (
        f"mailto://127.0.0.1:{controller.port}?from=gateway@example.com&to=operator@example.com&format=html"
    )
    controller.start()
    yield controller
    controller.stop()


def tables(*urls):
    return "".join(f'[[notify]]\nurl = "{url}"\n' for url in urls)


def problems(gateway):
    return " ".join(each["text"] for each in gateway.api.get("status")["problems"])


def test_an_email_arrives_while_another_service_hangs_and_a_devices_text_stays_text(start_web, hook, smtp):
    hook.may_answer.clear()
    gateway = start_web(tables(hook.url, smtp.url))
    report(gateway, "freezer", "alarm", ALARM | {"field": f"{MARKUP}\r\nBcc: x@example.com"})
    mail = smtp.received.get(timeout=20)
    assert mail["Subject"].startswith(f"{SITE}: freezer: {MARKUP}\\r\\nBcc: x") and mail["Bcc"] is None
    assert "<img" not in mail.get_body("html").get_content()
    assert "is high (-12.5, limit -15)" in hook.received.get(timeout=20)["message"]


def test_a_refused_message_is_a_problem_without_secrets_and_arrives_after_a_kill(start_web, hook, tmp_path):
    (tmp_path / "hook.url").write_text(f"\ufeff# The operator's hook\r\n{hook.url}/busy\r\n")
    gateway = start_web(f'[[notify]]\nurl_file = "{tmp_path}/hook.url"')
    report(gateway, "freezer", "alarm", ALARM)
    eventually(lambda: "refused with status 503" in problems(gateway))
    shown = [request(gateway, "GET", path).text for path in ("/api/status", "/api/events", "/metrics")]
    gateway.kill()
    assert SECRET not in "".join([*shown, gateway.log])
    # A retry may outlive the killed gateway, so the old URL goes on refusing.
    (tmp_path / "hook.url").write_text(hook.url)
    gateway.start()
    assert hook.received.get(timeout=20)["type"] == "failure"
    assert gateway.stop() == 0 and hook.received.empty()


def test_messages_share_one_process_until_none_has_come_for_a_while(hook, monkeypatch):
    class Worker(notifications.Worker):
        def __init__(self):
            super().__init__()
            workers.append(self)

    async def run():
        sender, settings = notifications.Sender(), NotifySettings(url=hook.url)
        sender.prepare()
        assert await sender.send(settings, Notification("first", ["."], "info")) == ""
        monkeypatch.setattr(notifications, "STAY_S", 0)
        assert await sender.send(settings, Notification("second", ["."], "info")) == ""
        (worker,) = workers
        await asyncio.wait_for(worker.ended, 20)

    workers = []
    monkeypatch.setattr(notifications, "Worker", Worker)
    asyncio.run(run())
    assert [hook.received.get_nowait()["title"] for _ in range(2)] == ["first", "second"]


def test_notify_test_tries_each_table_without_a_gateway(tmp_path, hook):
    gateway = web_gateway(
        tmp_path, tables(hook.url, f"nonsense://{SECRET}", f"json://127.0.0.1:{free_port()}")
    )
    result = wakepost("notify", "test", "-c", gateway.config)
    assert (result.returncode, result.stderr) == (1, "")
    assert result.stdout.splitlines() == [
        "[[notify]] 1: sent.",
        "[[notify]] 2: failed: Apprise does not accept its URL.",
        "[[notify]] 3: failed: the service cannot be reached, or does not answer.",
    ]
    assert hook.received.get_nowait()["title"] == f"{SITE}: test"
    assert (
        "[[notify]] 2: Apprise does not accept" in wakepost("gateway", "--check", "-c", gateway.config).stderr
    )


@pytest.mark.parametrize(
    "line", [f'url = "{SECRET}"', f'url_file = "ntfys://{SECRET}"', f"url = ntfys://{SECRET}"]
)
def test_a_mistake_in_a_table_is_explained_without_its_secret(tmp_path, line):
    (path := tmp_path / "wakepost.toml").write_text(f'site = "acme"\n[[notify]]\n{line}')
    with pytest.raises(UserError, match="line 3") as raised:
        load_config(path)
    assert SECRET not in str(raised.value)


def write_certificate(folder, days):
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=localhost")
    now, pem = datetime.now(UTC), serialization.Encoding.PEM
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now, now + timedelta(days))
    (folder / "server.pem").write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(pem))
    (folder / "server.key").write_bytes(
        key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )


def test_a_certificate_near_its_end_is_a_problem_until_it_is_replaced(start_web, hook, tmp_path):
    write_certificate(tmp_path, days=20)
    files = f'cert = "{tmp_path}/server.pem"\nkey = "{tmp_path}/server.key"\n'
    gateway = start_web(f'[[listeners]]\nurl = "mqtts://127.0.0.1:0"\n{files}{tables(hook.url)}')
    assert "The certificate server.pem expires on" in hook.received.get(timeout=20)["message"]
    write_certificate(tmp_path, days=90)
    gateway.api.post("reload")
    assert problems(gateway) == ""
