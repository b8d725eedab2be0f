import pytest

from perdure.protocol.client import Perdure
from tests.rig import wait_for


class Routines:
    """`perdure.routines` of a test's stack, with the waits that tests need."""

    def __init__(self, stack, perdure):
        self.stack, self.perdure = stack, perdure

    def __getattr__(self, name):
        return getattr(self.perdure.routines, name)

    def add(self, name="job", prompt="Check the build.", **options):
        when = {} if options.keys() & {"cron", "every", "at", "webhook"} else {"every": "1h"}
        return self.perdure.routines.add(name, prompt, **{"workspace": self.stack.workspace, **when, **options})

    def outcomes(self, name="job"):
        return [run.outcome for run in self.runs(name)]

    def settled(self, name="job", count=1):
        """Its runs, once there are that many and none is open."""

        def over():
            runs = self.runs(name)
            return len(runs) >= count and all(run.ended for run in runs) and runs

        return wait_for(over, f"{count} runs to end")

    def run_now(self, name="job"):
        key = self.run(name).key
        return wait_for(lambda: next((run for run in self.runs(name) if run.key == key and run.ended), None))

    def write(self, name, text):
        self.stack.home.routines.mkdir(parents=True, exist_ok=True)
        (draft := self.stack.root / "routine.draft").write_text(text)
        draft.replace(self.stack.home.routines / f"{name}.toml")


@pytest.fixture
def routines(stack):
    """The stack's `env` may be changed until the first request."""
    with Perdure(stack.home.root, environ=stack.env) as perdure:
        yield Routines(stack, perdure)
