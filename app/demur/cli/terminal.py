"""Progress on standard error, and tables on standard output. Rich is imported on use, to keep `--help` fast."""

import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from demur.progress import ProgressCallback


@contextmanager
def show_progress() -> Iterator[ProgressCallback]:
    """Yield a callback that draws a progress bar on a terminal, and otherwise prints one line per stage."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = TextColumn("{task.description}"), BarColumn(), TaskProgressColumn(), TimeElapsedColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress_bar:
        task_id = progress_bar.add_task("", total=1)

        def report_progress(stage: str, fraction: float) -> None:
            if stage != progress_bar.tasks[0].description:
                progress_bar.reset(task_id, description=stage)
                if not console.is_terminal:
                    print(f"{stage}...", file=sys.stderr, flush=True)
            progress_bar.update(task_id, completed=fraction)

        yield report_progress


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print aligned columns and a blank line. Each row is one line, and cells are never interpreted as markup."""
    from rich import console, table, text

    grid = table.Table(box=None, show_header=False, padding=(0, 0, 0, 2))
    for row in (header, *rows):
        grid.add_row(*(text.Text(_escape_control_characters(str(cell))) for cell in row))
    renderer = console.Console()
    # An unbounded width prevents wrapping and truncation.
    for segments in renderer.render_lines(grid, renderer.options.update_width(sys.maxsize), pad=False):
        print("".join(segment.text for segment in segments).rstrip())
    print()


def print_line(text: str, end: str = "\n") -> None:
    """Print text that may contain names from a user's file."""
    print(_escape_control_characters(text), end=end)


def format_percent(fraction: float | None) -> str:
    """Return `fraction` as a percentage with one decimal, or a dash for None."""
    return "-" if fraction is None else f"{fraction:.1%}"


def _escape_control_characters(text: str) -> str:
    """Names come from users' files, and must not send escape sequences to the terminal."""
    return text if text.isprintable() else repr(text)[1:-1]
