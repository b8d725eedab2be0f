"""A real Open WebUI on loopback, whose only model is a stack, and what a person does in it."""

import json
import os
import socket
import subprocess
import urllib.request
from contextlib import suppress
from pathlib import Path

from tests.rig import PATIENCE_S, wait_for
from tests.transport.http.web import free_port

PROGRAM = Path(__file__).parents[2] / ".tools/open-webui/bin/open-webui"
START_S = 600  # the first start compiles some 400 packages
# As docs/open-webui.md has them.
HEADERS = {
    "X-OpenWebUI-Chat-Id": "{{CHAT_ID}}",
    "X-OpenWebUI-User-Name": "{{USER_NAME}}",
    "X-OpenWebUI-Task": "{{TASK}}",
}
HOSTED_BY_DEFAULT = """OPENAI_API_BASE_URL RAG_OPENAI_API_BASE_URL IMAGES_OPENAI_API_BASE_URL
    IMAGES_EDIT_OPENAI_API_BASE_URL AUDIO_STT_OPENAI_API_BASE_URL AUDIO_TTS_OPENAI_API_BASE_URL
    AUDIO_REALTIME_OPENAI_API_BASE_URL"""


class OpenWebUI:
    def __init__(self, web, folder):
        port = free_port()
        self.url, self.token, self._log = f"http://127.0.0.1:{port}", "", folder / "log"
        # A proxy that refuses every connection, for whatever its libraries would fetch in spite of the settings.
        self._nowhere = socket.socket()
        self._nowhere.bind(("127.0.0.1", 0))
        environment = {
            **dict.fromkeys(["http_proxy", "https_proxy"], f"http://127.0.0.1:{self._nowhere.getsockname()[1]}"),
            **dict.fromkeys(HOSTED_BY_DEFAULT.split(), f"{web.url}/v1"),
            "no_proxy": "127.0.0.1",
            "PATH": os.defpath,
            "HOME": str(folder),
            "DATA_DIR": str(folder),
            "WEBUI_SECRET_KEY": "a key for this test and no other use",
            "OFFLINE_MODE": "true",
            "ENABLE_VERSION_UPDATE_CHECK": "false",
            "ENABLE_OLLAMA_API": "false",
            "ENABLE_EVALUATION_ARENA_MODELS": "false",
            "RAG_EMBEDDING_ENGINE": "openai",
            "BYPASS_EMBEDDING_AND_RETRIEVAL": "true",  # an upload is quoted whole, in the same template
            "ENABLE_CONTEXT_COMPACTION": "true",
            "OPENAI_API_KEY": web.token,
            "OPENAI_API_CONFIGS": json.dumps({"0": {"headers": HEADERS}}),
        }
        with self._log.open("w") as log:
            command = [PROGRAM, "serve", "--host", "127.0.0.1", "--port", str(port)]
            self._process = subprocess.Popen(command, env=environment, cwd=folder, stdout=log, stderr=log)

    def sign_up(self):
        wait_for(self._is_up, "Open WebUI to start", START_S)
        person = {"name": "Zoë", "email": "zoe@example.com", "password": "a password for this test"}
        self.token = self.ask("/api/v1/auths/signup", person)["token"]
        self.ask("/api/v1/users/user/settings/update", {"ui": {"showChangelog": False, "regenerateMenu": False}})

    def ask(self, path, body=None):
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        request = urllib.request.Request(self.url + path, body and json.dumps(body).encode(), headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=PATIENCE_S) as response:
            return json.load(response)

    def close(self):
        self._process.kill()
        self._process.wait()
        self._nowhere.close()

    def _is_up(self):
        assert self._process.poll() is None, self._log.read_text()[-4000:]
        with suppress(OSError):
            return self.ask("/health")
        return None


class ChatPage:
    """One chat, in a browser."""

    def __init__(self, page, expect):
        self._page, self._expect = page, expect
        self._answer = page.locator(".chat-assistant").last

    @property
    def id(self):
        self._page.wait_for_url("**/c/*")
        return self._page.url.rpartition("/")[2]

    def say(self, text):
        self._page.locator("#chat-input").fill(text)
        self._page.locator("#send-message-button").click()

    def upload(self, path):
        with self._page.expect_response("**/process/status*") as processing:
            self._page.locator("input[type=file][multiple]").first.set_input_files(path)
        processing.value.finished()

    def stop(self):
        self._page.get_by_role("button", name="Stop", exact=True).click()

    def regenerate(self):
        self._page.get_by_role("button", name="Regenerate").last.click()

    def shows(self, text):
        """In the last answer."""
        self._expect(self._answer).to_contain_text(text)

    def ends_with(self, text):
        self.shows(text)
        self.is_at_rest()

    def is_at_rest(self):
        self._expect(self._page.get_by_role("button", name="Stop", exact=True)).to_have_count(0)
