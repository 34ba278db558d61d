"""Progress, summaries and tables for people."""

import re
import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from levada_engine.report import Report

_PLAIN_EVERY_SECONDS = 5
_MAX_CELL = 40
_IN_DOUBT_SHOWN = 20


def printable(text: str) -> str:
    """Data must not steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def say(text: str) -> None:
    if sys.stderr:  # Were it closed, `print` would put this among the records on standard output.
        print(printable(text), file=sys.stderr)


def show_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], max_cell: int = _MAX_CELL
) -> None:
    """Aligned columns on standard output; long values are cut."""
    from rich.cells import cell_len, set_cell_size

    def cell(value: object, room: int) -> str:
        text = printable("null" if value is None else str(value)).replace("\n", "\\n")
        return text if len(text) <= room else f"{text[: room - 3]}..."

    lines = [
        [cell(name, 200) for name in header],
        *([cell(v, max_cell) for v in row] for row in rows),
    ]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(set_cell_size, line, widths)).rstrip())


class Progress:
    """A bar on a terminal, and a line now and then elsewhere."""

    def __init__(self) -> None:
        self._bar: Any = None
        self._said = 0.0

    def __call__(self, report: "Report") -> None:
        staged = sum(step.passed for step in report.steps if step.kind == "writer")
        rate = (staged or report.read) / max(report.seconds, 0.001)
        text = f"read {report.read:,}, sent {staged:,}, {rate:,.0f} rows/s"
        if not sys.stderr.isatty():
            if report.seconds - self._said >= _PLAIN_EVERY_SECONDS:
                self._said = report.seconds
                say(f"{report.seconds:.0f} s: {text}")
            return
        if self._bar is None:
            from rich import console, progress

            columns = (progress.BarColumn(), "{task.description}", progress.TimeElapsedColumn())
            self._bar = progress.Progress(
                *columns,
                console=console.Console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
            self._bar.add_task("", total=None)
            self._bar.start()
        targets = sum(step.kind == "writer" for step in report.steps)
        total = report.read * targets if staged else None
        self._bar.update(0, description=text, completed=staged, total=total)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.stop()


def summary(report: "Report") -> list[str]:
    lines = [*report.notes, *(f"Warning: {warning}" for warning in report.warnings)]
    if report.error:
        lines.append(f"Error: {report.error}")
    for step in report.steps:
        if step.stopped:
            ending = "was cut short" if step.cut_short else "stopped"
            why = "; ".join(step.stopped[:3])
            lines.append(f"{step.name}: {step.read:,} read; reading {ending}: {why}.")
        if step.outcome:
            count = f", {step.written:,} written" if step.outcome != "unchanged" else ""
            count += f", {step.deleted:,} deleted" if step.deleted else ""
            lines.append(f"{step.where or step.name}: {step.outcome}{count}.")
        lines += [f"  in doubt: {position}" for position in step.in_doubt_records[:_IN_DOUBT_SHOWN]]
        if len(step.in_doubt_records) > _IN_DOUBT_SHOWN:
            lines.append(f"  `levada runs {report.run} --json` lists all {step.in_doubt:,}.")
    deleted = f", deleted {report.deleted:,}" if report.deleted else ""
    doubt = f", in doubt {report.in_doubt:,}" if report.in_doubt else ""
    lines.append(
        f"Run {report.run} {report.status} in {report.seconds:.1f} s: "
        f"read {report.read:,}, written {report.written:,}, rejected {report.rejected:,}, "
        f"filtered {report.filtered:,}{deleted}{doubt}."
    )
    return lines
