"""The scripts that the loop runs in processes of their own."""

import asyncio

import pytest

from perdure.workers.loop.model.subprocesses import run_script


def test_a_script_that_fails_has_its_traceback_logged(tmp_path, caplog):
    (script := tmp_path / "broken.py").write_text("import a_missing_library")
    with pytest.raises(ChildProcessError, match=r"broken\.py exited with 1"):
        asyncio.run(run_script(script, timeout_s=60))
    (record,) = caplog.records
    assert record.levelname == "ERROR" and "No module named 'a_missing_library'" in record.getMessage()
