"""The embedding model, as a program: it is large, so it lives in a child process and only while it is used.

Arguments: the index's file and the model's folder ("" to download it). One JSON line is answered for each that is read.
"""

import base64
import json
import os
import sqlite3
import sys
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer

from ..index.database import SESSION_BITS

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
FILES = ("onnx/model_quantized.onnx", "tokenizer.json")
MAX_TOKENS = 256
NEAREST = 150
BLOCK = 2048  # vectors compared at once
SCALE = 400  # a unit vector's components stay within ±0.3, so this fills a byte

Vector = NDArray[np.float32]


class Model:
    def __init__(self, folder: str) -> None:
        weights, tokenizer = (str(Path(folder, name)) if folder else _download(name) for name in FILES)
        self._tokenizer = Tokenizer.from_file(tokenizer)
        self._tokenizer.enable_truncation(MAX_TOKENS)
        self._tokenizer.no_padding()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])

    def embed(self, text: str) -> Vector:
        """One at a time: in a batch, a quantised model's result for a text depends on the other texts."""
        ids = np.array([self._tokenizer.encode(text).ids], dtype=np.int64)
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = self._session.run(None, inputs)[0][0].mean(axis=0)
        vector: Vector = mean / np.linalg.norm(mean)
        return vector


class Matrix:
    """The index's vectors. Those of passages since removed stay until this process ends; a search ignores them."""

    def __init__(self, path: str) -> None:
        self._db = sqlite3.connect(f"{Path(path).as_uri()}?mode=ro", uri=True)
        self._last = 0
        self._ids: list[int] = []
        self._data = bytearray()

    def nearest(self, vector: Vector, sessions: list[int] | None) -> list[tuple[int, float]]:
        newer = "SELECT number, id, vector FROM vectors WHERE number > ? ORDER BY number"
        for number, id, data in self._db.execute(newer, (self._last,)):
            self._last = number
            if len(data) == len(vector):
                self._ids.append(id)
                self._data += data
        if not self._ids:
            return []
        ids = np.array(self._ids)
        rows = np.frombuffer(self._data, np.int8).reshape(-1, len(vector))
        cosines = np.concatenate([rows[at : at + BLOCK] @ vector for at in range(0, len(rows), BLOCK)]) / SCALE
        if sessions is not None:
            inside = np.isin(ids >> SESSION_BITS, sessions)
            ids = ids[inside]
            cosines = cosines[inside]
        return [(int(ids[at]), float(cosines[at])) for at in np.argsort(-cosines)[:NEAREST]]


def _download(name: str) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(REPOSITORY, name)
    return cached if isinstance(cached, str) else hf_hub_download(REPOSITORY, name)


def _pack(vector: Vector) -> str:
    return base64.b64encode(np.clip(np.rint(vector * SCALE), -127, 127).astype(np.int8).tobytes()).decode()


def _answer(**fields: Any) -> None:
    try:
        print(json.dumps(fields), flush=True)
    except BrokenPipeError:  # the worker has died. An ordinary exit would flush again, and complain in the process log
        os._exit(1)


def main(index: str, folder: str) -> None:
    try:
        model, matrix = Model(folder), Matrix(index)
        os.nice(5)  # any lower, and a busy machine starves the search that is waiting
        for request in map(json.loads, sys.stdin):
            if "texts" in request:
                _answer(result=[_pack(model.embed(text)) for text in request["texts"]])
            else:
                _answer(result=matrix.nearest(model.embed(request["query"]), request["sessions"]))
    except Exception as error:  # the hub, ONNX Runtime and the tokenizer share no narrower class
        _answer(error=" ".join(f"{type(error).__name__}: {error}".split())[:300])


if __name__ == "__main__":
    main(*sys.argv[1:])
