"""`doctor`."""

import shutil
import sys
import textwrap
from contextlib import closing

import click

from ..protocol.paths import Home
from ..protocol.text import counted, printable
from ..supervisor.ops.doctor import Finding, examine
from ..supervisor.ops.doctor.trial import TIMEOUT_S
from .common import emit_json, json_option, pass_home, say

_COLOURS = {"ok": "green", "warning": "yellow", "failed": "red", "skipped": None}
_STATUS_WIDTH = 8
_CHECK_WIDTH = 13
_MIN_TEXT_WIDTH = 36  # in a terminal with less room beside the names, the text goes below them

timeout_option = click.option(
    "--timeout",
    "timeout_s",
    metavar="SECONDS",
    type=click.IntRange(1, 24 * 3600),
    default=TIMEOUT_S,
    show_default=True,
    help="How long to wait for each thing that is tried.",
)


@click.command()
@json_option
@timeout_option
@pass_home
def doctor(home: Home, as_json: bool, timeout_s: int) -> None:
    """Check the settings, permissions, disk, logs, sandbox, model and tool calling. Exits 1 if a check fails.

    The last three are tried for real, on a throwaway stack. That costs three short requests to the model, and one to
    each under [models]. Nothing is downloaded, no call of the model's is run, and your home is left as it is.
    """
    findings = []
    with closing(examine(home, timeout_s)) as examination:
        for finding in examination:
            findings.append(finding)
            if not as_json:
                _show(finding)
    failures, warnings = (sum(finding.status == status for finding in findings) for status in ("failed", "warning"))
    if as_json:
        emit_json({"ok": not failures, "checks": findings})
    else:
        say(f"\n{counted(failures, 'failure')}, {counted(warnings, 'warning')}.")
    if failures:
        raise SystemExit(1)


def _show(finding: Finding) -> None:
    check = printable(finding.check).ljust(_CHECK_WIDTH)
    head = f"{click.style(finding.status.ljust(_STATUS_WIDTH), fg=_COLOURS[finding.status])} {check} "
    lines = printable(finding.message + (finding.remedy and f"\nRemedy: {finding.remedy}")).split("\n")
    indent = _STATUS_WIDTH + _CHECK_WIDTH + 2
    if sys.stdout.isatty():
        columns = shutil.get_terminal_size().columns
        if columns - indent < _MIN_TEXT_WIDTH:
            head = f"{head.rstrip()}\n  "
            indent = 2
        wrapper = textwrap.TextWrapper(max(columns - indent, 1), break_long_words=False, break_on_hyphens=False)
        lines = [part for line in lines for part in wrapper.wrap(line)]
    click.echo(head + f"\n{' ' * indent}".join(lines))
