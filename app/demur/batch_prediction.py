"""Prediction from a file to a file, in batches. An unreadable row keeps its position and gets no prediction."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Unpack

import numpy as np
import orjson
import polars as pl

from demur.config import ReadOptions
from demur.errors import ErrorDetail, InputError, OptionError, format_option
from demur.output_fields import select_fields
from demur.output_formats import encode_json_rows
from demur.predictions import Predictions
from demur.predictor import Predictor
from demur.progress import ProgressCallback, ignore_progress
from demur.table.batch_reader import ParsedBatch, read_batches
from demur.table.io.writer import TableWriter

MAX_BATCH_ROW_COUNT = 20_000
MAX_BATCH_PROBABILITY_COUNT = 200_000
"""A limit on rows x classes, so that a batch's memory does not grow with the number of classes."""


@dataclass
class PredictionSummary:
    row_count: int = 0
    referred_count: int = 0
    """Includes the unreadable rows."""
    unreadable_count: int = 0
    first_error: ErrorDetail | None = None


def predict_file(
    predictor: Predictor,
    table_path: Path,
    output_path: Path,
    progress: ProgressCallback = ignore_progress,
    *,
    samples: int | None = None,
    keep: Sequence[str] = (),
    **read_options: Unpack[ReadOptions],
) -> PredictionSummary:
    """Write one output row per row of a table, in order. An unreadable row is referred, with the cause in `error`.

    Args:
        predictor: The model.
        table_path: The input table.
        output_path: A .csv, .jsonl or .parquet file, which is replaced atomically.
        progress: Called after each batch.
        samples: The number of posterior samples, or None for the model's default.
        keep: The input columns to copy to the output, before the predictions.
        read_options: How to read the table.
    """
    schema, sample_count, summary = predictor.schema, predictor.resolve_sample_count(samples), PredictionSummary()
    frame_columns = predictor.predict_parsed(np.empty((0, len(schema.columns)))).to_frame().columns
    error_row: dict[str, object] = dict.fromkeys(field.name for field in select_fields(schema.task)) | {
        "decision": "refer",
        "reasons": [],
        "error": None,
    }
    if conflicts := [name for name in keep if name in error_row or name in frame_columns]:
        raise OptionError(
            f"{format_option('keep', conflicts[0])} is also the name of an output column. Rename it in the table."
        )
    batch_row_count = min(MAX_BATCH_ROW_COUNT, MAX_BATCH_PROBABILITY_COUNT // predictor.manifest.posterior.output_count)
    batches = read_batches(table_path, schema, batch_size=batch_row_count, keep=keep, **read_options)
    with TableWriter(output_path, source=table_path) as writer:
        for batch in batches:
            errors = _format_row_errors(batch)
            predictions = predictor.predict_parsed(np.delete(batch.values, list(errors), axis=0), sample_count)
            if output_path.suffix.lower() == ".jsonl":
                writer.write_lines(_encode_json_lines(predictions, errors, batch, error_row))
            else:
                writer.write_frame(_build_frame(predictions, errors, batch))
            summary.row_count += len(batch.values)
            summary.referred_count += int(predictions.referred.sum()) + len(errors)
            summary.unreadable_count += len(errors)
            summary.first_error = summary.first_error or next(iter(batch.errors), None)
            progress("Scoring", batch.progress)
        if not summary.row_count:
            raise InputError(f"{table_path} has a header but no rows.", code="empty_table")
    return summary


def _format_row_errors(batch: ParsedBatch) -> dict[int, str]:
    """Return the first error of each unreadable row, by its index in the batch, in ascending order."""
    errors: dict[int, str] = {}
    for error in batch.errors:
        errors.setdefault((error.row or 0) - batch.start_row, str(replace(error, row=None)))
    return errors


def _encode_json_lines(
    predictions: Predictions, errors: dict[int, str], batch: ParsedBatch, error_row: Mapping[str, object]
) -> bytes:
    """`error_row` is the JSON object of an unreadable row, whose `error` is set to the cause."""
    readable_rows = iter(encode_json_rows(predictions))
    rows = [
        orjson.dumps({**error_row, "error": errors[index]}) if index in errors else next(readable_rows)
        for index in range(len(batch.values))
    ]
    if batch.kept_columns.width:
        # Merge two JSON objects by replacing the first's `}` and the second's `{` with a comma.
        rows = [
            b"%b,%b" % (orjson.dumps(kept_cells, default=str)[:-1], row[1:])
            for kept_cells, row in zip(batch.kept_columns.iter_rows(named=True), rows, strict=True)
        ]
    return b"\n".join(rows) + b"\n"


def _build_frame(predictions: Predictions, errors: dict[int, str], batch: ParsedBatch) -> pl.DataFrame:
    frame = predictions.to_frame()
    error_column = pl.repeat(None, len(batch.values), dtype=pl.String, eager=True).alias("error")
    if errors:
        error_column = error_column.scatter(list(errors), list(errors.values()))
        # An unreadable row gets a null index, for which `gather` returns a row of nulls.
        indices = pl.select(pl.when(error_column.is_null()).then(error_column.is_null().cum_sum() - 1)).to_series()
        frame = frame.select(pl.all().gather(indices)).with_columns(pl.col("decision").fill_null("refer"))
    return pl.DataFrame([*batch.kept_columns.get_columns(), *frame.get_columns(), error_column])
