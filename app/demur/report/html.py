"""The report: one HTML file with inline styles, scripts and data.

Text and tables are rendered here, so that they are readable without JavaScript. The page's script renders the plots
from the same object that `--json` prints.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from demur.atomic_write import open_atomically
from demur.errors import InputError, OptionError, format_option
from demur.report import presentation
from demur.report.formatting import format_amount, format_percent
from demur.report.results import Evaluation

PACKAGE_DIRECTORY = Path(__file__).parents[1]
HTML_SUFFIXES = (".html", ".htm")
STYLESHEETS = ("assets/theme.css", "report/page/report.css")
LICENSES_BY_LIBRARY = {
    "assets/d3.min.js": "assets/d3.LICENSE.txt",
    "assets/plot.umd.min.js": "assets/plot.LICENSE.txt",
}
SCRIPT_MODULES = (
    "assets/chart.js",
    *(
        f"report/page/{name}.js"
        for name in ("layout", "risk", "classification", "regression", "drift", "training", "report")
    ),
)
"""In dependency order. They are concatenated into one module, so their top-level names must be unique."""
IMPORT_PATTERN = re.compile(r"^import [^;]*;$", re.MULTILINE)


def validate_report_path(path: Path, table_path: Path | None, model_directory: Path | None) -> None:
    """Raise InputError unless a report may be written to `path`. Call it before the evaluation, to fail early."""
    option = format_option("report", str(path))
    with _translate_os_errors(path):
        target = path.resolve()
        if target.exists() and table_path and table_path.exists() and target.samefile(table_path):
            raise OptionError(f"{option} is the input table. Choose another path.")
        if model_directory and target.is_relative_to(model_directory.resolve()):
            raise OptionError(f"{option} is inside the model directory {model_directory}. Choose a path outside it.")
        if path.suffix.lower() not in HTML_SUFFIXES or (target.exists() and not target.is_file()):
            raise OptionError(f"{option} must be a file whose name ends in .html.")
        if not target.parent.is_dir() or not os.access(target.parent, os.W_OK):
            raise InputError(f"Cannot write {path}: {target.parent} is not a writable directory.", code="write_failed")


def write_report(path: Path, evaluation: Evaluation) -> None:
    """Create or replace the report at `path` atomically."""
    content = render_report(evaluation).encode()
    with _translate_os_errors(path), open_atomically(path) as stream:
        stream.write(content)


def render_report(evaluation: Evaluation) -> str:
    environment = Environment(
        loader=PackageLoader("demur.report", "page"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    # Jinja's `tojson` sorts keys by default, which would lose the order of the classes.
    environment.policies["json.dumps_kwargs"] = {"sort_keys": False, "separators": (",", ":")}
    environment.filters.update(percent=format_percent, amount=format_amount)
    return environment.get_template(f"{evaluation.task}.html").render(
        evaluation=evaluation,
        # Not a field of the evaluation, which depends only on the model and the table.
        checked_at=datetime.now(UTC),
        metrics=presentation.format_metrics(evaluation),
        task_tables=presentation.format_task_tables(evaluation),
        subgroup_tables=presentation.format_subgroup_tables(evaluation),
        drift_table=presentation.format_drift_table(evaluation),
        sampling_notes=presentation.describe_sampling(evaluation),
        styles="".join(map(_read_asset, STYLESHEETS)),
        libraries=[
            f"/*\n{_read_asset(license_path)}*/\n{_read_asset(library_path)}"
            for library_path, license_path in LICENSES_BY_LIBRARY.items()
        ],
        script="".join(IMPORT_PATTERN.sub("", _read_asset(module_path)) for module_path in SCRIPT_MODULES),
    )


def _read_asset(relative_path: str) -> str:
    return (PACKAGE_DIRECTORY / relative_path).read_text(encoding="utf-8")


@contextmanager
def _translate_os_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = f"Set {format_option('report')} to a path in a writable directory with free space."
        raise InputError(f"Cannot write {path}: {error.strerror}. {hint}", code="write_failed") from error
