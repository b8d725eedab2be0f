"""`--file`, and stdin beside a prompt."""

import json
import os
import socket
import threading

import pytest

from perdure.protocol.client.attachments import MAX_FILE_BYTES, read_file, read_files
from perdure.protocol.errors import PerdureError
from perdure.protocol.messages.loop import MAX_FILES, MAX_PROMPT_BYTES
from perdure.protocol.session.records import Attachment
from tests.rig import Hold, says, text_of
from tests.rig.pictures import picture, pictures_in

NOTICE = "Stdin is not read. To attach what is piped in, add `--file -`."


def test_files_follow_the_words_and_a_fork_keeps_them_while_people_are_shown_only_their_names(talk):
    stack, id = talk.stack, talk.session
    (stack.workspace / "<a>.md").write_bytes("café\r\n```\r\n".encode("utf-16"))
    stack.cli("run", "-s", id, "--file", "<a>.md", "--file", "-", " Explain. ", input=picture())
    sent = " Explain. \n\nAttached file <a>.md:\n``````\ncafé\n```\n``````"
    assert talk.model.last_text() == sent and pictures_in(talk.model.bodies[-1]) == [picture()]
    stack.run("More.", session=stack.json("sessions", "fork", id)["id"])
    assert sent in map(text_of, talk.model.requests[-1]["messages"])
    for view in ("show", "show --json", "export", "export --format jsonl", "report", "report --html"):
        shown = stack.cli("sessions", *view.split(), id).stdout
        assert "café" not in shown
        assert "&lt;a&gt;.md" in shown if "html" in view else ".md" in shown


def test_a_steer_takes_a_file_and_a_pipe_that_is_slow_to_be_written(talk):
    talk.model.script(says("Well", hold := Hold()), says("Noted."))
    talk.start()
    hold.wait_until_reached()
    reader, writer = os.pipe()
    child = talk.stack.spawn("steer", talk.session, "Also:", "--file", f"/dev/fd/{reader}", pass_fds=[reader])
    os.write(writer, b"x" * 200_000)  # more than a pipe holds, so it ends only once it is being read
    os.close(writer)
    os.close(reader)
    talk.stack.finish(child)
    hold.release()
    talk.finish()
    assert talk.model.last_text().endswith(f"Also:\n\nAttached file /dev/fd/{reader}:\n```\n{'x' * 200_000}\n```")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("src", "it is a folder"),
        ("scr/Mian.py", "Did you mean 'src/main.py'?"),
        ("program", "it is binary"),
        ("paper", "it is a PDF"),
        ("fifo", "nothing was written"),
        ("large", "over the limit of 8 MiB"),
    ],
)
def test_a_file_that_cannot_be_attached_is_refused_with_the_reason(tmp_path, name, words):
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "main.py").touch()
    (tmp_path / "program").write_bytes(b"\x7fELF\0\0")
    (tmp_path / "paper").write_bytes(b"%PDF-1.7\n")
    (tmp_path / "large").touch()
    os.truncate(tmp_path / "large", MAX_FILE_BYTES + 1)
    os.mkfifo(tmp_path / "fifo")
    with pytest.raises(PerdureError) as refused:
        read_file(name, str(tmp_path))
    assert repr(name) in str(refused.value) and words in str(refused.value.problem)


def test_a_named_pipe_is_read_if_it_has_a_writer(tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo")
    threading.Thread(target=fifo.write_text, args=["late"], daemon=True).start()
    assert read_files([fifo]) == ([], [Attachment(str(fifo), "late")])


def test_a_refused_file_leaves_no_session_and_stdin_is_not_read_twice(talk):
    stack = talk.stack
    refused = stack.cli("run", "-s", "never", "--json", "--file", "gone.txt", "go", code=1)
    assert "no such file" in json.loads(refused.stdout)["error"]["message"]
    assert "nothing was written" in stack.cli("run", "-s", "never", "--file", "-", "go", input=b"", code=1).stderr
    assert "only once" in stack.cli("run", "-s", "never", "--file", "-", "-", input=b"x", code=2).stderr
    assert not stack.home.session("never").exists()


def test_the_loop_bounds_the_number_of_files_and_their_size_with_the_prompts(talk):
    assert talk.turn(files=[Attachment("a", "")] * (MAX_FILES + 1)).problem.type == "too_large"
    assert talk.turn(files=[Attachment("a", "x" * MAX_PROMPT_BYTES)]).problem.type == "too_large"


def test_stdin_that_is_not_read_is_told_of_and_neither_waited_for_nor_taken(talk):
    def is_told(stdin):
        return NOTICE in talk.stack.finish(talk.stack.spawn("run", "-s", talk.session, "go", stdin=stdin)).stderr

    reader, writer = os.pipe()
    assert is_told(reader)
    os.write(writer, b"log")
    os.close(writer)
    assert is_told(reader) and os.read(reader, 9) == b"log"
    assert not is_told(reader)
    os.close(reader)
    ours, theirs = socket.socketpair()
    with ours, theirs:
        assert is_told(theirs)
    (path := talk.stack.root / "lines").write_text("one\n")
    with path.open("rb", buffering=0) as file, open(os.devnull) as nothing:
        assert is_told(file) and file.read() == b"one\n"
        assert not is_told(file) and not is_told(nothing)
