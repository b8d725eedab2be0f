"""`perdure chaos`: run a trial, show how it goes, and print what the audit found."""

import asyncio
import math
import os
import signal
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from ..protocol.text import printable
from .common import emit_json, say

if TYPE_CHECKING:
    from ..supervisor.ops.chaos.report import Report, Times
    from ..supervisor.ops.chaos.trial import Trial

PROGRAM = (sys.executable, "-Pc", "from perdure.cli import main; main()")
MAX_SHOWN = 20  # breaches; the folder that is kept has them all
QUIET_PROGRESS_S = 10.0  # between lines, where stderr is no terminal


def _finite(ctx: click.Context, param: click.Parameter, value: float) -> float:
    """click's FloatRange lets nan through."""
    if math.isnan(value):
        raise click.BadParameter("nan is not a number.")
    return value


@click.command()
@click.option("--kills", type=click.IntRange(1, 100_000), default=200, show_default=True, help="Signals to send.")
@click.option("--seed", type=int, help="Seeds the strikes, the model and the clients.  [default: random]")
@click.option("--sessions", type=click.IntRange(1, 64), default=8, show_default=True, help="Sessions at once.")
@click.option(
    "--under",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    metavar="DIR",
    help="Make the throwaway home in this folder, to try its disk.",
)
@click.option("--keep", is_flag=True, help="Keep the throwaway home even if every promise held.")
@click.option(
    "--backend", type=click.Choice(["auto", "host", "sandbox"]), default="auto", show_default=True, help="For commands."
)
@click.option(
    "--rate", type=click.FloatRange(0.1, 100), default=8, callback=_finite, show_default=True, help="Signals a second."
)
@click.option(
    "--hang",
    "hang_s",
    type=click.FloatRange(0.2, 30),
    default=1,
    callback=_finite,
    show_default=True,
    metavar="SECONDS",
    help="The trial's supervisor.hang_s. Raise it on a slow machine.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
def chaos(
    kills: int,
    seed: int | None,
    sessions: int,
    under: Path | None,
    keep: bool,
    backend: str,
    rate: float,
    hang_s: float,
    as_json: bool,
) -> None:
    """Kill and stop the processes of a throwaway stack at random while clients use it, then audit the promises.

    It brings its own model, and touches neither your home nor a stack that is running. Exits 1 on any breach, and
    then keeps the throwaway home.
    """
    from ..supervisor.ops.chaos import targets
    from ..supervisor.ops.chaos.audit import audit
    from ..supervisor.ops.chaos.folder import TrialFolder
    from ..supervisor.ops.chaos.report import report_of
    from ..supervisor.ops.chaos.trial import Plan, Trial

    targets.check_system()
    plan = Plan(kills, int.from_bytes(os.urandom(3)) if seed is None else seed, sessions, rate, backend, hang_s)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # every stop becomes a SIGINT, which `&` leaves ignored
    folder = TrialFolder(under, PROGRAM)
    try:
        say(f"Seed {plan.seed}: {kills} signals over {sessions} sessions, in {folder.root}")
        asyncio.run(_run(trial := Trial(folder, plan), kills))
        breaches = audit(trial.evidence)
        keep = keep or bool(breaches)
        report = report_of(trial, plan.seed, breaches, str(folder.home.root) if keep else None)
        (folder.root / "report.json").write_bytes(msgspec.json.encode(report))
    finally:
        if not keep:
            folder.remove()
    if as_json:
        emit_json(report)
    else:
        click.echo(printable("\n".join(_lines(report))))
    if breaches:
        raise SystemExit(1)


async def _run(trial: "Trial", kills: int) -> None:
    terminal = sys.stderr.isatty()
    shown = time.monotonic()
    for number in (signal.SIGTERM, signal.SIGHUP):
        asyncio.get_running_loop().add_signal_handler(number, signal.raise_signal, signal.SIGINT)

    def progress(trial: "Trial") -> None:
        nonlocal shown
        if terminal or time.monotonic() >= shown + QUIET_PROGRESS_S:
            shown = time.monotonic()
            evidence = trial.evidence
            line = f"{trial.killer.counts.total()}/{kills} signals, {len(evidence.seen)} turns, "
            line += f"{len(evidence.served)} requests, {shown - trial.began:.0f} s"
            line += f", {len(evidence.troubles)} in trouble" if evidence.troubles else ""
            click.echo(f"\r{line}\x1b[K" if terminal else line, err=True, nl=not terminal)

    try:
        await trial.run(progress)
    finally:
        if terminal:
            click.echo("\r\x1b[K", err=True, nl=False)


def _lines(report: "Report") -> Iterator[str]:
    yield f"{sum(sum(roles.values()) for roles in report.signals.values())} signals in {report.seconds:.0f} s"
    yield from (f"  {name:<10}{_counted(roles)}" for name, roles in report.signals.items())
    yield f"Turns       {_counted(report.turns)}"
    yield f"  by client {_counted(report.clients)}"
    yield f"  with      {_counted(report.events)}"
    yield f"  checks    {_counted(report.checks)}"
    if report.clients_given_up:
        yield f"  {report.clients_given_up} clients left early with `crash_loop`; a lower --rate avoids that"
    yield f"Detached    {_counted(report.detached)}"
    yield f"  answers   {_counted(report.answers)}"
    yield f"Routines    {_counted(report.runs)}"
    yield f"  slots     {_counted(report.slots)}"
    yield f"  delivered {_counted(report.deliveries)}"
    yield f"  resent    {_counted(report.redeliveries)}"
    yield f"  with      {_counted(report.routine_requests)}"
    yield f"Chat        {_counted(report.chat)}"
    yield f"  prompts   {_counted(report.chat_prompts)}"
    yield f"  answers   {_counted(report.chat_answers)}"
    yield f"  sends     {_counted(report.chat_sends)}"
    yield f"Parks       {_counted(report.parks)}"
    yield f"  ended by  {_counted(report.park_endings)}"
    yield f"  with      {report.parks_put_away:,} seen in a parked marker, {report.outages:,} past max_retries"
    yield f"Calls       {_counted(report.calls)}"
    yield f"  outcomes  {_counted(report.outcomes)}"
    yield f"  overlaps  {_counted(report.overlaps)}"
    yield f"  output    {_counted(report.live_output)}"
    yield f"Jobs        {_counted(report.jobs)}"
    yield f"  calls     {_counted(report.job_calls)}"
    yield f"Changes     {_counted(report.undos)}"
    yield f"Pages       {_counted(report.network)}"
    yield f"Rules       {_counted(report.rules)}"
    yield f"Requests    {_counted(report.requests)}"
    yield f"Tokens      {_counted(report.tokens)}"
    yield "From a kill of the loop to the repeated request"
    yield f"  quiet     {_times(report.recovery)}; a cold start takes {report.cold_start_ms:.0f} ms"
    yield f"  busy      {_times(report.busy_recovery)}"
    if report.replacement_ms:
        yield "From a signal to the supervisor to the repeated request, with no client to start another"
        yield from (f"  {name:<10}{ms:.0f} ms" for name, ms in report.replacement_ms.items())
    yield from (f"BREACH {breach}" for breach in report.breaches[:MAX_SHOWN])
    yield f"{len(report.breaches)} breaches, with seed {report.seed}." if report.breaches else "Every promise held."
    if report.home:
        yield f"The home is kept in {report.home}, with report.json beside it."


def _counted(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items()) or "none"


def _times(times: "Times | None") -> str:
    if times is None:
        return "not measured"
    return f"median {times.median_ms:.0f} ms, longest {times.longest_ms:.0f} ms, of {times.kills} kills"
