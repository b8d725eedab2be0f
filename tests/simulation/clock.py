"""An event loop whose time passes only when nothing can run, and processes that can be killed on it."""

import asyncio
from contextvars import Context, ContextVar

MAX_SPINS = 50_000  # rounds of the event loop in one instant

_current = ContextVar("process", default=None)


class Process:
    """Once it is dead, whatever it asks of the outside raises CancelledError, so nothing of it is seen again."""

    def __init__(self, name):
        self.name, self.alive, self.tasks, self.on_death = name, True, {}, []
        self.context = Context()
        self.context.run(_current.set, self)

    def spawn(self, work):
        return asyncio.get_running_loop().create_task(work, context=self.context.copy())

    def check(self):
        if not self.alive:
            raise asyncio.CancelledError

    def kill(self):
        if self.alive:
            self.alive = False
            for task in list(self.tasks):
                task.cancel()
            for callback in self.on_death:
                callback()


class Stuck(AssertionError):
    pass


class Loop(asyncio.BaseEventLoop):
    """A thread's work is done in one piece, after a random delay. `errors` has what live processes raised."""

    def __init__(self, random):
        super().__init__()
        self.errors, self._random, self._now, self._selector = [], random, 0.0, self
        self._spins = 0
        self._clock_resolution = 1e-7  # after months, a float has no room for the usual nanosecond
        self.set_task_factory(self._make_task)

    def time(self):
        return self._now

    def select(self, timeout):
        if timeout is None:
            raise Stuck("every task is waiting, and no timer is set")
        self._now += timeout
        self._spins = 0 if timeout else self._spins + 1
        if self._spins > MAX_SPINS:
            raise Stuck("tasks keep running, and no time passes")

    def run_in_executor(self, executor, function, *arguments):
        future = self.create_future()

        def work():
            try:
                outcome, value = future.set_result, function(*arguments)
            except asyncio.CancelledError:
                outcome, value = future.cancel, None
            except Exception as error:
                outcome, value = future.set_exception, error
            self.call_later(self._random.uniform(0, 0.001), lambda: future.done() or outcome(value))

        self.call_later(self._random.uniform(0, 0.002), work)
        return future

    def call_exception_handler(self, context):
        process = _current.get() if "handle" not in context else context["handle"]._context.get(_current)
        if "handle" in context and (process is None or process.alive):
            self.errors.append(context["exception"])

    def _make_task(self, loop, work, **options):
        task = asyncio.Task(work, loop=loop, **options)
        process = options["context"].get(_current) if options.get("context") else _current.get()
        if process:
            process.tasks[task] = None
            task.add_done_callback(process.tasks.pop)
            if not process.alive:
                task.cancel()
        return task

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass
