"""The least that a durable agent can do: append, sync, POST the history, append, sync. Usage: URL FOLDER.

It takes a prompt on each line of stdin, and prints each reply as a line.
"""

import http.client
import json
import os
import sys
from urllib.parse import urlsplit


def completer(url):
    """A function from messages to the streamed reply, on one kept connection."""
    parts = urlsplit(url)
    connection = http.client.HTTPConnection(parts.netloc)

    def complete(messages):
        body = json.dumps({"model": "scripted", "stream": True, "messages": messages}).encode()
        connection.request("POST", f"{parts.path}/chat/completions", body, {"Content-Type": "application/json"})
        lines = connection.getresponse().read().split(b"\n")
        chunks = [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]
        return "".join(choice["delta"].get("content", "") for chunk in chunks for choice in chunk["choices"])

    return complete


def converse(url, folder):
    complete, messages = completer(url), []
    with open(os.path.join(folder, f"{os.getpid()}.jsonl"), "ab", buffering=0) as log:

        def keep(role, content):
            messages.append({"role": role, "content": content})
            log.write(json.dumps(messages[-1]).encode() + b"\n")
            getattr(os, "fdatasync", os.fsync)(log.fileno())

        for prompt in sys.stdin:
            keep("user", prompt.rstrip("\n"))
            keep("assistant", reply := complete(messages))
            print(reply, flush=True)


if __name__ == "__main__":
    converse(*sys.argv[1:])
