"""Getting the program and the model, against a stand-in hub and channel."""

import os
import socket
import subprocess
import sys

import gguf
import pytest

from perdure.protocol.errors import PerdureError
from perdure.protocol.settings import Local, Model, Settings
from perdure.supervisor.ops import local

from .standins import SERVER, Hub, gguf_header, make_channel, tiny_model

DEFAULT = f"{Local().repository}/{Local().file}"
IMPORTS = "from perdure.supervisor.ops import local; from perdure.protocol.settings import Settings"
PREPARE = "local.prepare(Settings(), lambda question: True, print)"


class Computer:
    """An empty cache, and a PATH that holds only what a test puts there."""

    def __init__(self, root, hub):
        self.bin, self.cache, self.hub = root / "bin", root / "the cache" / "perdure", hub
        self.bin.mkdir()
        self.channel = root / "mirror"
        self.asked, self.said = [], []

    def install(self, name, script):
        (self.bin / name).write_text(script)
        (self.bin / name).chmod(0o755)

    def offer_fallback(self):
        self.hub.files |= {f"HuggingFaceTB/SmolLM2-360M-Instruct/{name}": data for name, data in tiny_model().items()}

    def prepare(self, answer=True, **chosen):
        settings = Settings(local=Local(**chosen))
        local.prepare(settings, lambda question: self.asked.append(question) or answer, self.said.append)
        assert local.is_ready(settings)
        argv, settings = local.command(settings, "model.sock")
        return argv, settings.model

    def failure(self, answer=True, **chosen):
        with pytest.raises(PerdureError) as caught:
            self.prepare(answer, **chosen)
        assert not local.is_ready(Settings(local=Local(**chosen)))
        return str(caught.value.problem)


@pytest.fixture
def bare(tmp_path, monkeypatch):
    with Hub() as hub:
        computer = Computer(tmp_path, hub)
        monkeypatch.setenv("PATH", str(computer.bin))
        monkeypatch.setenv("XDG_CACHE_HOME", str(computer.cache.parent))
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("CONDA_CHANNEL_ALIAS", make_channel(computer.channel))
        yield computer
        hub.may_send.set()
        hub.shutdown()


@pytest.fixture
def computer(bare):
    bare.install("llama-server", SERVER)
    return bare


def after(flag, argv):
    return argv[argv.index(flag) + 1]


def preparing(first=""):
    argv = [sys.executable, "-u", "-c", f"{first}\n{IMPORTS}\n{PREPARE}"]
    return subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_the_default_model_is_fetched_once_and_served_on_the_socket(computer):
    computer.hub.files[DEFAULT] = gguf_header()
    assert not local.is_ready(Settings())
    argv, model = computer.prepare()
    requests = len(computer.hub.requests)
    assert computer.prepare() == (argv, model)
    assert (len(computer.asked), len(computer.hub.requests)) == (1, requests)
    assert (argv[0], after("--host", argv)) == (str(computer.bin / "llama-server"), "model.sock")
    assert after("--model", argv) == str(computer.cache / "models" / DEFAULT)
    assert (model.name, model.context_tokens, model.lean) == ("Qwen3-4B-Q4_K_M", 16384, False)


def test_a_no_touches_neither_the_network_nor_the_disk(bare):
    problem = bare.failure(answer=False)
    assert all(remedy in problem for remedy in ("--yes", "perdure init", "model.base_url"))
    assert "2.5 GB" in bare.asked[0] and "conda-forge" in bare.asked[0]
    assert (bare.hub.requests, bare.cache.exists()) == ([], False)


def test_a_missing_program_is_installed_with_nothing_on_the_path_and_no_download_is_left(bare, capfd):
    bare.hub.files[DEFAULT] = gguf_header()
    argv, _ = bare.prepare()
    assert argv[0] == str(bare.cache / "llama.cpp/bin/llama-server")
    assert sorted(os.listdir(bare.cache)) == ["llama.cpp", "lock", "models"]
    assert "1 packages" in capfd.readouterr().err


def test_an_install_that_failed_is_quoted_and_never_used(bare):
    bare.hub.files[DEFAULT] = gguf_header()
    (bare.channel / "conda-forge/noarch/llama.cpp-1-cpu_0.tar.bz2").write_text("cut short")
    problem = bare.failure()
    assert "llama.cpp-1-cpu_0" in problem and "brew install llama.cpp" in problem
    make_channel(bare.channel, "#!/bin/sh\necho 'a library is missing' >&2; exit 1\n")
    assert "a library is missing" in bare.failure() and bare.hub.requests == []
    make_channel(bare.channel)
    bare.prepare()


def test_an_installer_that_pip_cannot_get_is_explained(bare, monkeypatch):
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(bare.bin))
    output, _ = preparing("import sys; sys.modules['rattler'] = None").communicate()
    assert "Could not install llama-server: pip exited" in output and "py-rattler" in output


def test_a_refused_default_gives_way_to_the_small_model_until_the_user_says_otherwise(computer):
    computer.offer_fallback()
    argv, model = computer.prepare()
    assert (model.name, model.context_tokens, model.lean) == ("SmolLM2-360M-Instruct-Q8_0", 2048, True)
    assert os.path.isfile(after("--chat-template-file", argv))
    assert "SmolLM2" in computer.asked[1] and "HTTP 403" in "".join(computer.said)
    assert not list(computer.cache.rglob("*.safetensors"))

    marker = computer.said[-1].partition("delete ")[2]
    os.unlink(marker)
    assert computer.prepare()[1].lean
    assert len(computer.hub.downloads()) == len(tiny_model())

    computer.hub.files[DEFAULT] = gguf_header()
    os.unlink(marker)
    assert not computer.prepare()[1].lean


def test_conversion_keeps_token_ids_and_pairs_up_the_rotated_rows(computer):
    computer.offer_fallback()
    reader = gguf.GGUFReader(after("--model", computer.prepare()[0]))
    assert reader.fields["tokenizer.ggml.tokens"].contents() == ["<|im_end|>", "b", "a", "ab"]
    weights = {tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type).round() for tensor in reader.tensors}
    assert list(weights["blk.0.attn_q.weight"][:10, 0]) == [0, 4, 1, 5, 2, 6, 3, 7, 8, 12]
    assert list(weights["blk.0.attn_v.weight"][:, 0]) == list(range(32))
    assert list(weights["output_norm.weight"]) == [3] * 32


def test_a_damaged_download_of_the_small_model_is_an_error(computer):
    computer.offer_fallback()
    computer.hub.files["HuggingFaceTB/SmolLM2-360M-Instruct/model.safetensors"] = b"<html>Please log in</html>"
    assert "Could not convert" in computer.failure()


def test_without_the_convert_extra_the_install_command_is_named(computer):
    output, _ = preparing("import sys; sys.modules['gguf'] = None").communicate()
    assert "needs the `convert` extra" in output
    assert all("SmolLM2" not in name for _, name in computer.hub.requests)


def test_a_model_that_the_user_named_has_no_fallback(computer):
    computer.offer_fallback()
    computer.prepare()
    problem = computer.failure(repository="someone/private", file="model.gguf")
    assert "someone/private" in problem and "HF_TOKEN" in problem


def test_a_hub_that_fails_without_refusing_is_no_reason_to_fall_back(computer):
    computer.offer_fallback()
    computer.hub.files[DEFAULT] = 400
    assert "Could not download" in computer.failure()
    assert computer.hub.downloads() == []


def test_a_hub_that_cannot_be_reached_is_explained(computer, monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        assert "Connection refused" in computer.failure()


def test_every_part_of_a_split_model_is_fetched(computer):
    computer.hub.files = {f"a/b/q4/big-0000{part}-of-00002.gguf": gguf_header() for part in (1, 2)}
    argv, model = computer.prepare(repository="a/b", file="q4/big-00001-of-00002.gguf")
    assert computer.hub.downloads() == list(computer.hub.files)
    assert after("--model", argv).endswith("big-00001-of-00002.gguf") and model.name == "big"


def test_a_second_client_waits_for_the_first_and_finishes_what_a_kill_left(computer):
    computer.hub.files[DEFAULT] = gguf_header()
    computer.hub.may_send.clear()
    with preparing() as first:
        assert computer.hub.downloading.wait(60)
        with preparing() as second:
            assert "Waiting for another" in second.stdout.readline()
            assert not local.is_ready(Settings())
            first.kill()
            computer.hub.may_send.set()
            assert second.communicate() and second.returncode == 0
    assert (computer.cache / "models" / DEFAULT).read_bytes() == gguf_header()
    assert not list(computer.cache.rglob("*.incomplete"))


@pytest.mark.parametrize(("wanted", "window"), [(0, 4096), (1024, 1024), (100_000, 4096)])
def test_a_file_of_the_user_is_served_within_the_window_that_it_was_trained_for(computer, tmp_path, wanted, window):
    (path := tmp_path / "my model.gguf").write_bytes(gguf_header(4096))
    settings = Settings(model=Model(context_tokens=wanted), local=Local(path=str(path), args=("--threads", "1")))
    argv, settings = local.command(settings, "model.sock")
    assert (after("--model", argv), after("--ctx-size", argv)) == (str(path), str(window))
    assert (settings.model.name, settings.model.context_tokens, argv[-2:]) == ("my model", window, ["--threads", "1"])


@pytest.mark.parametrize(
    ("chosen", "cause"),
    [
        ({"path": "/no/such.gguf"}, "No such file"),
        ({"path": "/"}, "Is a directory"),
        ({"path": __file__}, "not a GGUF file"),
        ({"repository": "https://example.com/a/b"}, "local.repository"),
        ({"repository": "../.."}, "local.repository"),
        ({"file": "../other.gguf"}, "local.file"),
        ({"file": "model.safetensors"}, "local.file"),
        ({"args": ("-c", "512")}, "model.context_tokens"),
        ({"args": ("--port=8080",)}, "model.base_url"),
    ],
)
def test_a_bad_setting_is_explained_before_anything_is_asked(computer, chosen, cause):
    assert cause in computer.failure(**chosen)
    assert (computer.asked, computer.hub.requests) == ([], [])


def test_a_cache_that_cannot_be_written_is_explained(computer):
    computer.cache.parent.write_text("a file")
    assert "XDG_CACHE_HOME" in computer.failure()


def test_the_check_before_each_start_loads_no_heavy_library(computer):
    code = f"import sys; {IMPORTS}; local.is_ready(Settings()); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {"huggingface_hub", "numpy", "gguf"} & set(loaded)
