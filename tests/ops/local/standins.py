"""What set-up meets outside: a hub on loopback, a conda channel, and a server program that only prints its version."""

import hashlib
import io
import json
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np

SERVER = "#!/bin/sh\necho 'version: 1'\n"


def make_channel(root, script=SERVER):
    """A mirror of conda-forge in a folder, whose llama.cpp is this script. Returns its URL."""
    index = {
        "name": "llama.cpp",
        "version": "1",
        "build": "cpu_0",
        "build_number": 0,
        "depends": [],
        "subdir": "noarch",
    }
    paths = {"paths_version": 1, "paths": [{"_path": "bin/llama-server", "path_type": "hardlink"}]}
    files = {"info/index.json": json.dumps(index), "info/paths.json": json.dumps(paths), "bin/llama-server": script}
    (folder := root / "conda-forge" / "noarch").mkdir(parents=True, exist_ok=True)
    with tarfile.open(package := folder / "llama.cpp-1-cpu_0.tar.bz2", "w:bz2") as archive:
        for name, text in files.items():
            member = tarfile.TarInfo(name)
            member.size, member.mode = len(text), 0o755
            archive.addfile(member, io.BytesIO(text.encode()))
    record = index | {"size": package.stat().st_size, "sha256": hashlib.sha256(package.read_bytes()).hexdigest()}
    (folder / "repodata.json").write_text(json.dumps({"packages": {package.name: record}}))
    return root.as_uri()


def gguf_header(window=32768):
    return b"GGUF\3\0\0\0" + b"llama.context_length\4\0\0\0" + window.to_bytes(4, "little")


class Hub(ThreadingHTTPServer):
    """`files` maps "owner/name/file" to its bytes or to an HTTP status; any other file is refused."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.requests = {}, []
        self.downloading, self.may_send = threading.Event(), threading.Event()
        self.may_send.set()
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def downloads(self):
        return [name for method, name in self.requests if method == "GET" and name in self.files]

    def handle_error(self, request, client_address):
        """A test may kill the client in mid-download."""


class _Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        name = self.path[1:].replace("/resolve/main", "")
        self.server.requests.append((self.command, name))
        found = self.server.files.get(name, 403)
        status, body = (found, b"") if isinstance(found, int) else (200, found)
        self.send_response(status)
        self.send_header("Content-Length", len(body))
        self.send_header("ETag", f'"{hashlib.sha256(body).hexdigest()}"')
        self.send_header("X-Repo-Commit", "a" * 40)
        self.end_headers()
        return body

    def do_GET(self):
        if body := self.do_HEAD():
            self.wfile.write(body[:4])
            self.server.downloading.set()
            self.server.may_send.wait()
            self.wfile.write(body[4:])

    def log_message(self, *arguments):
        pass


# Row i holds the number i, so that a test can see where each row went.
ROWS = np.arange(32, dtype=np.float32)[:, None].repeat(32, axis=1)


def tiny_model():
    """The three files of a Llama with one layer, as Transformers saves them."""
    config = {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "max_position_embeddings": 2048,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "rope_theta": 1000,
        "rms_norm_eps": 1e-5,
        "vocab_size": 4,
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    tokenizer = {
        "model": {"vocab": {"ab": 3, "b": 1, "a": 2}, "merges": ["a b"]},
        "added_tokens": [{"id": 0, "content": "<|im_end|>", "special": True}],
    }
    tensors = {f"model.layers.0.self_attn.{name}_proj.weight": ROWS for name in "qv"} | {"model.norm.weight": ROWS[3]}
    header, data = {"__metadata__": {"format": "pt"}}, b""
    for name, weights in tensors.items():
        start, data = len(data), data + (weights.view(np.uint32) >> 16).astype("<u2").tobytes()
        header[name] = {"dtype": "BF16", "shape": weights.shape, "data_offsets": [start, len(data)]}
    encoded = json.dumps(header).encode()
    return {
        "config.json": json.dumps(config).encode(),
        "tokenizer.json": json.dumps(tokenizer).encode(),
        "model.safetensors": len(encoded).to_bytes(8, "little") + encoded + data,
    }
