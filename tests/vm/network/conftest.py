import pytest

from tests.rig import need

from .sites import Site, self_signed


@pytest.fixture
def site():
    made = []

    def make(respond=lambda request: b"page", certificate=None):
        made.append(Site(respond, certificate))
        return made[-1]

    yield make
    for one in made:
        one.close()


@pytest.fixture
def sandboxed(stack):
    need("bwrap")
    need("curl")
    stack.set(machine_backend="sandbox")
    return stack


@pytest.fixture
def trusted(stack):
    """A certificate that the stack trusts."""
    stack.env["SSL_CERT_FILE"] = str(path := self_signed(stack.root / "site.pem"))
    return path
