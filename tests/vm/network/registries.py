"""What real clients talk to, on loopback: a package index, an npm registry, a git server and plain files."""

import base64
import hashlib
import io
import json
import os
import ssl
import subprocess
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from tests.rig import Hold, need

# As long as a forge's token, but it looks like none, so that the masking of results cannot hide a leak.
SECRET = "plum-orchard-lantern-by-the-old-mill-where-the-river-bends-and-the-herons-wait-for-rain"
ASKING_THE_PROXY = "env -u NO_PROXY -u no_proxy"  # without it, a client finds the port forwarded to its own loopback


class Certificates:
    """A test's own authority, and a certificate of it for the loopback."""

    def __init__(self, folder):
        need("openssl")
        new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
        for command in (
            f"{new} -keyout authority.key -out authority.pem -subj /CN=Authority -addext keyUsage=critical,keyCertSign",
            f"{new} -keyout server.key -out server.pem -subj /CN=Server -CA authority.pem -CAkey authority.key "
            "-addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:localhost,IP:127.0.0.1",
        ):
            subprocess.run(command.split(), cwd=folder, capture_output=True, check=True)
        self.authority = folder / "authority.pem"
        self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.load_cert_chain(folder / "server.pem", folder / "server.key")


class Request(NamedTuple):
    method: str
    path: str
    credential: str  # a Basic password or a bearer token
    is_chunked: bool


class Registry:
    """It speaks HTTPS if it has `certificates`, and answers 401 to a request without its `password`, if it has one."""

    def __init__(self, certificates=None, password=""):
        self.password = password
        self.files = {}  # by path: a content type and a body
        self.requests = []
        self.holds = {}  # by the end of a path
        self.repositories = None  # the folder of them
        self.context = certificates and certificates.context
        self._server = _Server(("127.0.0.1", 0), _Handler)
        self._server.registry = self
        self.port = self._server.server_address[1]
        self.host = f"localhost:{self.port}"
        self.url = f"{'https' if certificates else 'http'}://{self.host}"
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def add_file(self, path, body, kind="application/octet-stream"):
        self.files[path] = kind, body
        return self.url + path

    def add_wheel(self, name, code, ballast=b""):
        """For the index at /simple. Returns the wheel's path."""
        info = f"{name}-1.0.dist-info"
        members = {
            f"{name}/__init__.py": code,
            f"{name}/ballast": ballast,
            f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n",
            f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        }
        members[f"{info}/RECORD"] = "".join(f"{member},,\n" for member in [*members, f"{info}/RECORD"])
        with zipfile.ZipFile(archive := io.BytesIO(), "w") as wheel:
            for member, content in members.items():
                wheel.writestr(member, content)
        path = f"/files/{name}-1.0-py3-none-any.whl"
        self.add_file(path, archive.getvalue())
        link = f'<a href="{path}#sha256={hashlib.sha256(archive.getvalue()).hexdigest()}">{name}</a>'
        self.add_file(f"/simple/{name}/", f"<!DOCTYPE html><html><body>{link}</body></html>".encode(), "text/html")
        return path

    def add_npm_package(self, name, code):
        manifest = {"name": name, "version": "1.0.0"}
        with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as tar:
            for member, text in {"package.json": json.dumps(manifest), "index.js": code}.items():
                entry = tarfile.TarInfo(f"package/{member}")
                entry.size = len(data := text.encode())
                tar.addfile(entry, io.BytesIO(data))
        dist = {
            "tarball": self.add_file(f"/{name}/-/{name}-1.0.0.tgz", archive.getvalue()),
            "integrity": f"sha512-{base64.b64encode(hashlib.sha512(archive.getvalue()).digest()).decode()}",
        }
        document = {"name": name, "dist-tags": {"latest": "1.0.0"}, "versions": {"1.0.0": manifest | {"dist": dist}}}
        self.add_file(f"/{name}", json.dumps(document).encode(), "application/json")

    def add_repository(self, folder):
        """Make `folder` a bare repository with one commit on main, and return its URL."""
        self.repositories = folder.parent
        git(folder.parent, "init", "--bare", "--initial-branch=main", folder.name)
        git(folder, "update-ref", "refs/heads/main", git(folder, "commit-tree", git(folder, "mktree"), "-m", "First"))
        return f"{self.url}/{folder.name}"

    def hold(self, ending):
        """Stop halfway through a file whose path ends so, or after the first chunk of a chunked upload to one."""
        self.holds[ending] = Hold()
        return self.holds[ending]

    def close(self):
        for hold in self.holds.values():
            hold.release()
        self._server.shutdown()
        self._server.server_close()


def git(folder, *arguments):
    command = [need("git"), "-c", "user.name=Ada", "-c", "user.email=ada@example.com", *arguments]
    done = subprocess.run(command, cwd=folder, env=_git_environment(), input=b"", capture_output=True, check=True)
    return done.stdout.decode().strip()


def allow(stack, certificates, *registries):
    """List the registries, and give those with a password the secret TOKEN. Returns the secret's file."""
    (file := stack.root / "token").write_text(f"{SECRET}\n")
    settings = f"[machine]\nallow_hosts = {json.dumps([one.host for one in registries])}\n"
    if guarded := [one.host for one in registries if one.password]:
        settings += f"[secrets.TOKEN]\nfile = {json.dumps(str(file))}\nhosts = {json.dumps(guarded)}\n"
    stack.configure(settings)
    stack.env["SSL_CERT_FILE"] = str(certificates.authority)
    return file


def _git_environment():
    return {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def finish_request(self, request, address):
        if self.registry.context:  # here, so that a silent client holds up only its own thread
            request = self.registry.context.wrap_socket(request, server_side=True)
        with request:
            super().finish_request(request, address)

    def handle_error(self, request, address):
        """Some tests cut connections."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *_):
        pass

    def do_GET(self):
        registry = self.server.registry
        request = Request(self.command, self.path, self._credential(), self.headers["Transfer-Encoding"] == "chunked")
        registry.requests.append(request)
        body = b"".join(self._chunks()) if request.is_chunked else self._sized_body()
        if registry.password and request.credential != registry.password:
            self._send(401, {"WWW-Authenticate": 'Basic realm="registry"'})
        elif self.path in registry.files:
            kind, content = registry.files[self.path]
            self._send(200, {"Content-Type": kind}, content, is_held=True)
        elif registry.repositories:
            self._ask_git(body)
        else:
            self._send(404, {})

    do_POST = do_GET

    def _credential(self):
        scheme, _, value = self.headers.get("Authorization", "").partition(" ")
        return base64.b64decode(value).decode().partition(":")[2] if scheme == "Basic" else value

    def _sized_body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def _chunks(self):
        while size := int(self.rfile.readline(), 16):
            yield self.rfile.read(size)
            self.rfile.readline()
            self._wait_if_held()
        self.rfile.readline()

    def _wait_if_held(self):
        for ending, hold in list(self.server.registry.holds.items()):
            if self.path.endswith(ending):
                hold.block()

    def _ask_git(self, body):
        path, _, query = self.path.partition("?")
        variables = {
            "GIT_PROJECT_ROOT": str(self.server.registry.repositories),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "ada",  # without one, nobody may push
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_LENGTH": str(len(body)),
            "CONTENT_TYPE": self.headers.get("Content-Type", ""),
            "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            "HTTP_GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
        }
        environment = _git_environment() | variables
        done = subprocess.run(["git", "http-backend"], env=environment, input=body, stdout=subprocess.PIPE)
        head, _, content = done.stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        headers.pop("Content-Length", None)
        self._send(int(headers.pop("Status", "200")[:3]), headers, content)

    def _send(self, status, headers, body=b"", is_held=False):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(memoryview(body)[: len(body) // 2])
        if is_held:
            self._wait_if_held()
        self.wfile.write(memoryview(body)[len(body) // 2 :])
