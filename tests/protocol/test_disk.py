"""The real disk, where it differs from the simulation's."""

import subprocess

import pytest

from perdure.protocol.store.disk import LocalFile


def test_a_closed_file_has_room_for_a_writer_though_a_starting_program_has_its_descriptor(tmp_path):
    first = LocalFile(tmp_path / "log")
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, pass_fds=[first._fd]):  # as between its fork and its exec
        with pytest.raises(OSError, match="another process is writing"):
            LocalFile(tmp_path / "log")
        first.close()
        second = LocalFile(tmp_path / "log")
        second.write(b"written")
        second.close()
    assert (tmp_path / "log").read_bytes() == b"written"
