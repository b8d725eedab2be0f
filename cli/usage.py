"""`perdure usage`: tokens and cost, added up from the session logs."""

import csv
import io
from collections.abc import Sequence
from typing import Any

import click

from ..protocol.paths import Home
from ..protocol.text import one_line
from ..protocol.views import listing
from ..protocol.views.spending import DIMENSIONS, Dimension, Row, spending
from ..protocol.views.wording import UNKNOWN, describe_cost, describe_estimated, describe_reported, describe_tokens
from .common import SESSION_ID, emit_json, json_option, pass_home, say
from .table import print_table
from .times import DAY

# Each figure's name in JSON and CSV, and its heading in the table.
_FIGURES = {
    "requests": "REQUESTS",
    "input_tokens": "INPUT",
    "cached_tokens": "CACHED",
    "output_tokens": "OUTPUT",
    "total_tokens": "TOTAL",
    "cost_usd": "COST",
    "unreported_rounds": "UNREPORTED",
}
_ESTIMATES = ("estimated_tokens", "estimated_usd")  # in JSON and CSV; the table has them in its figures


def _dimensions(context: click.Context, parameter: click.Parameter, typed: tuple[str, ...]) -> list[Dimension]:
    dimension = click.Choice(DIMENSIONS, case_sensitive=False)
    names = {dimension(name.strip(), parameter, context) for some in typed for name in some.split(",")}
    return [name for name in DIMENSIONS if name in names or not names]


@click.command()
@click.option(
    "--by", multiple=True, callback=_dimensions, metavar="WHAT", help="Any of day,session,model. [default: all]"
)
@click.option("--since", type=DAY, metavar="DAY", help="The first day: a date, `today`, or `7d` for 7 days ago.")
@click.option("--until", type=DAY, metavar="DAY", help="The last day.")
@click.option("-s", "--session", "sessions", multiple=True, type=SESSION_ID, metavar="ID", help="Only this session.")
@json_option
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@pass_home
def usage(
    home: Home,
    by: list[Dimension],
    since: str | None,
    until: str | None,
    sessions: tuple[str, ...],
    as_json: bool,
    as_csv: bool,
) -> None:
    """Show tokens and cost by day (UTC), session and model.

    INPUT includes CACHED. An unreported round is a request whose usage never arrived. A figure with `~` holds an
    estimate of its input, and one with `+` leaves out a part that is unknown.
    """
    if as_json and as_csv:
        raise click.UsageError("Choose one of --json and --csv.")
    chosen = {listing.open_log(home, session).session for session in sessions}
    found = spending(home, by, since or "", until or "", chosen or None)
    if as_json:
        rows = [_fields(row, by) for row in found.rows]
        emit_json({"rows": rows, "total": _fields(found.total, ()), "unreadable": sorted(found.unreadable)})
    elif as_csv:
        writer = csv.writer(text := io.StringIO(), lineterminator="\n")
        writer.writerow([*by, *_FIGURES, *_ESTIMATES])
        writer.writerows(_cells(row, by) for row in found.rows)
        click.echo(text.getvalue().encode(), nl=False)
    elif found.rows:
        table = [[*(getattr(row, name) or "?" for name in by), *_figures(row)] for row in found.rows]
        table.append(["total", *[""] * (len(by) - 1), *_figures(found.total)])
        print_table([*map(str.upper, by), *_FIGURES.values()], table, numeric=_FIGURES.values())
    else:
        say("No model was asked anything" + (" in that selection." if since or until or sessions else " yet."))
    for session, problem in found.unreadable.items():
        say(f"{session} is not counted: {one_line(problem.message)}")


def _fields(row: Row, by: Sequence[Dimension]) -> dict[str, Any]:
    used = row.usage
    fields = {name: getattr(row if hasattr(row, name) else used, name) for name in (*by, *_FIGURES)}
    tokens = None if describe_tokens(used) == UNKNOWN else used.budget_tokens
    usd = None if describe_cost(used) == UNKNOWN else used.budget_usd
    return fields | dict(zip(_ESTIMATES, (tokens, usd), strict=True))


def _figures(row: Row) -> list[str]:
    used = row.usage
    return [
        f"{row.requests:,}",
        describe_estimated(used.input_tokens, used),
        describe_reported(used.cached_tokens, used),
        describe_reported(used.output_tokens, used),
        describe_estimated(used.total_tokens, used),
        describe_cost(used),
        f"{used.unreported_rounds:,}",
    ]


def _cells(row: Row, by: Sequence[Dimension]) -> list[str | int]:
    """What was reported stays a plain number, which a spreadsheet can add. Where nothing was, there is no zero."""
    fields = _fields(row, by)
    for name in ("input_tokens", "cached_tokens", "output_tokens", "total_tokens"):
        if describe_reported(fields[name], row.usage) == UNKNOWN:
            fields[name] = None
    if row.usage.unreported_rounds and not row.usage.cost_usd:
        fields["cost_usd"] = None
    return [_cell(value) for value in fields.values()]


def _cell(value: str | float | None) -> str | int:
    """A spreadsheet runs a cell that starts like a formula. An unknown figure is a word, so that it is no zero."""
    if value is None:
        return UNKNOWN
    if isinstance(value, str):
        text = one_line(value)
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
    return value if isinstance(value, int) else f"{value:.10f}".rstrip("0").rstrip(".")
