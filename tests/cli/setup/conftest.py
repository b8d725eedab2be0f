import pytest


@pytest.fixture
def stack(stack):
    """With temporary files inside its folder, so that whatever a throwaway stack leaves behind is found."""
    (stack.root / "tmp").mkdir()
    stack.home.root.mkdir(mode=0o700)
    stack.env["TMPDIR"] = str(stack.root / "tmp")
    yield stack
    assert list((stack.root / "tmp").iterdir()) == []
