"""Web servers on loopback that answer from a function, and keep what they were asked."""

import copy
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.rig import need

CURL = "env -u NO_PROXY -u no_proxy curl -sS -m 30"  # which then asks the proxy for the host's loopback


class Site:
    """`respond(request)` gives a body, or (status, headers, body). A body is bytes, or yields them with no length."""

    def __init__(self, respond, certificate=None):
        self.requests = requests = []

        class Handler(BaseHTTPRequestHandler):
            protocol_version = "HTTP/1.1"

            def log_message(self, *_):
                pass

            def do_GET(self):
                self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
                requests.append(copy.copy(self))  # one handler serves all of a connection's
                answer = respond(self)
                status, headers, body = answer if isinstance(answer, tuple) else (200, {}, answer)
                self.send_response(status)
                framing = {"Content-Length": len(body)} if isinstance(body, bytes) else {"Connection": "close"}
                for name, value in (framing | headers).items():
                    self.send_header(name, value)
                self.end_headers()
                for piece in [body] if isinstance(body, bytes) else body:
                    self.wfile.write(piece)

            do_POST = do_CONNECT = do_GET

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None
        if certificate:
            (context := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.host = f"localhost:{self.port}"
        self.url = f"{'https' if certificate else 'http'}://{self.host}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()


def self_signed(path):
    """One file with a certificate for localhost and its key."""
    name = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "-"]
    path.write_bytes(subprocess.run([need("openssl"), "req", "-x509", *key, *name], capture_output=True).stdout)
    return path


def held(hold, first=b"first ", rest=b"last"):
    """A body that stops at a Hold."""
    yield first
    hold.block()
    yield rest


def proxies(stack):
    return stack.running("workers.vm.proxy")
