"""An OTLP/HTTP collector on loopback, which decodes with OpenTelemetry's own protobuf classes."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.rig import wait_for


class Received(NamedTuple):
    name: str
    attributes: dict
    raw: object


class Collector(ThreadingHTTPServer):
    """Set `answer` to a function of the handler for anything but success."""

    daemon_threads = True

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.answer = None
        self.asked, self.bodies, self.spans = [], [], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        pass

    def turns(self):
        return [span for span in self.spans if span.name == "invoke_agent perdure"]

    def wait_for_turn(self, number, session="a"):
        def found():
            wanted = {"gen_ai.conversation.id": session, "perdure.turn": number}.items()
            return next((span for span in self.turns() if wanted <= span.attributes.items()), None)

        return wait_for(found, f"the trace of turn {number}")


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        answer = self.server.answer
        self.server.asked.append(self.headers)
        if answer:
            answer(self)
        elif (self.path, self.headers["Content-Type"]) != ("/v1/traces", "application/x-protobuf"):
            self.reply(404)
        else:
            self.server.bodies.append(body)
            resources = ExportTraceServiceRequest.FromString(body).resource_spans
            spans = (span for resource in resources for scope in resource.scope_spans for span in scope.spans)
            self.server.spans += [Received(span.name, _plain(span.attributes), span) for span in spans]
            self.reply(200)

    def reply(self, status, type="application/x-protobuf"):
        self.send_response(status)
        self.send_header("Content-Type", type)
        self.end_headers()


def _plain(attributes):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in attributes}
