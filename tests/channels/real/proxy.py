"""A way to a server on loopback, on which the responses to sends can be lost and joins can fail."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from .program import fetch


class LossyProxy(ThreadingHTTPServer):
    """`loses` counts the next sends that the server gets, and whose responses go no further."""

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream = port
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.loses = 0
        self.failing_joins = 0
        self.sends = []  # their paths
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        """A stack that stops leaves its poll unanswered."""

    def close(self):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def forward(self):
        proxy = self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.path.endswith("/join") and proxy.failing_joins:
            proxy.failing_joins -= 1
            self.send_error(502)
            return
        status, answer = fetch(proxy.upstream, self.command, self.path, body, dict(self.headers))
        if "/send/" in self.path:
            proxy.sends.append(self.path)
            if proxy.loses:
                proxy.loses -= 1
                return
        self.send_response(status)
        self.send_header("Content-Length", str(len(answer)))
        self.end_headers()
        self.wfile.write(answer)

    do_GET = do_POST = do_PUT = forward
