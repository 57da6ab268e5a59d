"""Parsing of Open Inference Protocol input tensors, in JSON or binary."""

import math
import struct
from itertools import chain
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from demur.errors import ErrorDetail, InputError
from demur.predictor import Predictor
from demur.table.column_matching import ColumnMatcher
from demur.table.parsing.normalization import format_cell
from demur.table.parsing.row_parser import raise_for_row_errors

TABLE_TENSOR_NAME = "input"
"""The name of a single tensor that holds every column."""
STRUCT_FORMATS = {
    **{"BOOL": "?", "UINT8": "B", "UINT16": "H", "UINT32": "I", "UINT64": "Q"},
    **{"INT8": "b", "INT16": "h", "INT32": "i", "INT64": "q", "FP16": "e", "FP32": "f", "FP64": "d"},
}
DATATYPES = (*STRUCT_FORMATS, "BYTES")
LOW_PRECISION_DTYPES = {"FP16": np.float16, "FP32": np.float32}
LENGTH_PREFIX = struct.Struct("<I")
"""Precedes each element of a binary BYTES tensor."""
MIN_VECTORIZED_ROW_COUNT = 12
"""With fewer rows, NumPy's fixed overhead exceeds the cost of parsing cell by cell."""


class InputTensor(NamedTuple):
    name: str
    datatype: str
    row_count: int
    column_count: int
    json_data: list[Any] | None
    """The cells in row-major order, or None if the data is binary and occupies `body[start:stop]`."""
    start: int
    stop: int


def parse_input_tensors(entries: object, offset: int) -> tuple[InputTensor, ...]:
    """Validate a request's `inputs`. `offset` is the index in the body of the first byte of binary data."""
    if type(entries) is not list or not entries:
        raise InputError(f'The body requires "inputs": one tensor named "{TABLE_TENSOR_NAME}", or one per column.')
    tensors: dict[str, InputTensor] = {}
    for entry in entries:
        tensor = _parse_input_tensor(entry, offset)
        if tensors.setdefault(tensor.name, tensor) is not tensor:
            raise _create_tensor_error(tensor.name, "the name appears more than once", "duplicate_column")
        offset = tensor.stop
    return tuple(tensors.values())


def get_parameters(entry: dict[str, Any]) -> dict[str, Any]:
    """Return the `parameters` member of a request, input or output, which is empty by default."""
    if (parameters := entry.get("parameters")) is not None and type(parameters) is not dict:
        raise InputError('"parameters" must be an object.')
    return parameters or {}


def _parse_input_tensor(entry: object, offset: int) -> InputTensor:
    if type(entry) is not dict or type(name := entry.get("name")) is not str:
        raise InputError('Each of "inputs" must be an object with name, shape, datatype and data.')
    shape, datatype, data = entry.get("shape"), entry.get("datatype"), entry.get("data")
    if datatype not in DATATYPES:
        raise _create_tensor_error(name, f"datatype must be one of {', '.join(DATATYPES)}")
    if type(shape) is not list or len(shape) not in (1, 2) or any(type(size) is not int or size < 0 for size in shape):
        raise _create_tensor_error(name, "shape must be [rows] or [rows, columns]")
    row_count, column_count, *_ = *shape, 1
    if (byte_count := get_parameters(entry).get("binary_data_size")) is not None:
        element_size = LENGTH_PREFIX.size if datatype == "BYTES" else struct.calcsize(f"<{STRUCT_FORMATS[datatype]}")
        min_bytes = row_count * column_count * element_size
        if type(byte_count) is not int or byte_count < min_bytes or (byte_count > min_bytes and datatype != "BYTES"):
            raise _create_tensor_error(name, "binary_data_size does not match shape and datatype")
        return InputTensor(name, datatype, row_count, column_count, None, offset, offset + byte_count)
    if type(data) is not list:
        raise _create_tensor_error(name, 'expected a list in "data", or the parameter binary_data_size')
    if data and type(data[0]) is list and all(type(row) is list and len(row) == column_count for row in data):
        data = list(chain.from_iterable(data))
    if len(data) != row_count * column_count:
        raise _create_tensor_error(name, f"data has {len(data)} elements, which does not match shape")
    return InputTensor(name, datatype, row_count, column_count, data, offset, offset)


class TensorParser:
    """Matches input tensors to one model's columns, and parses their cells."""

    def __init__(self, predictor: Predictor) -> None:
        self._row_parser, columns = predictor.parser, predictor.schema.columns
        self._column_names = [column.name for column in columns]
        self._non_numeric_indices = [index for index, column in enumerate(columns) if column.kind != "number"]

    def select_tensors(self, tensors: tuple[InputTensor, ...]) -> list[InputTensor]:
        """Return the table tensor, or one tensor per column in the model's order. Extra tensors are ignored."""
        if len(tensors) == 1 and tensors[0].name == TABLE_TENSOR_NAME:
            if tensors[0].column_count != len(self._column_names):
                raise _create_tensor_error(TABLE_TENSOR_NAME, f"shape must be [rows, {len(self._column_names)}]")
            return [tensors[0]]
        tensors_by_name = {tensor.name: tensor for tensor in tensors}
        try:
            selected = [tensors_by_name[name] for name in self._column_names]
        except KeyError:
            selected = self._match_normalized_names(tensors)
        row_count = selected[0].row_count
        for tensor in selected:
            if tensor.row_count != row_count or tensor.column_count != 1:
                raise _create_tensor_error(tensor.name, "shape must be [rows] or [rows, 1], with equal row counts")
        return selected

    def parse_values(self, tensors: list[InputTensor], body: bytes) -> NDArray[np.float64]:
        """Parse the result of `select_tensors`, with any binary data from `body`, to (row_count, column_count)."""
        if len(tensors) == 1:
            return self._parse_table_tensor(tensors[0], body)
        columns = [_read_cells(tensor, body) for tensor in tensors]
        for index in self._non_numeric_indices:
            if tensors[index].datatype in LOW_PRECISION_DTYPES:
                columns[index] = _restore_float_dtype(columns[index], tensors[index])
        return self._row_parser.parse_rows(list(map(list, zip(*columns, strict=True))))

    def _parse_table_tensor(self, tensor: InputTensor, body: bytes) -> NDArray[np.float64]:
        _, datatype, row_count, column_count, json_data, start, _ = tensor
        if row_count >= MIN_VECTORIZED_ROW_COUNT and json_data is None and datatype != "BYTES":
            array = np.frombuffer(body, f"<{STRUCT_FORMATS[datatype]}", row_count * column_count, start)
            return self._row_parser.parse_array(array.reshape(-1, column_count))
        cells = _read_cells(tensor, body)
        if self._non_numeric_indices and datatype in LOW_PRECISION_DTYPES:
            cells = cells.copy()
            for index in self._non_numeric_indices:
                cells[index::column_count] = _restore_float_dtype(cells[index::column_count], tensor)
        row_offsets = range(0, len(cells), column_count)
        return self._row_parser.parse_rows([cells[offset : offset + column_count] for offset in row_offsets])

    def _match_normalized_names(self, tensors: tuple[InputTensor, ...]) -> list[InputTensor]:
        matcher = ColumnMatcher([tensor.name for tensor in tensors], reserved_names=set(self._column_names))
        matches = {name: matcher.find_indices(name) for name in self._column_names}
        raise_for_row_errors(
            [ErrorDetail(None, name, "the request has no tensor for it") for name in matches if not matches[name]]
        )
        for name, indices in matches.items():
            if len(indices) > 1:
                raise _create_tensor_error(name, f"{len(indices)} tensor names match this column", "duplicate_column")
        return [tensors[index] for (index,) in matches.values()]


# The keys are weak, so that a model that --watch has replaced is freed.
_tensor_parsers: WeakKeyDictionary[Predictor, TensorParser] = WeakKeyDictionary()


def get_tensor_parser(predictor: Predictor) -> TensorParser:
    """Return the cached parser for `predictor`."""
    return _tensor_parsers.get(predictor) or _tensor_parsers.setdefault(predictor, TensorParser(predictor))


def _read_cells(tensor: InputTensor, body: bytes) -> list[Any]:
    """Return the cells in row-major order, with JSON's types: a binary NaN becomes None."""
    name, datatype, row_count, column_count, json_data, start, stop = tensor
    if json_data is not None:
        return json_data
    if datatype == "BYTES":
        return _read_strings(name, body, start, stop, row_count * column_count)
    cells = struct.unpack_from(f"<{row_count * column_count}{STRUCT_FORMATS[datatype]}", body, start)
    return [None if cell != cell else cell for cell in cells] if math.isnan(sum(cells)) else list(cells)


def _read_strings(name: str, body: bytes, offset: int, stop: int, cell_count: int) -> list[Any]:
    cells: list[Any] = []
    while offset + LENGTH_PREFIX.size <= stop and len(cells) < cell_count:
        cell_start = offset + LENGTH_PREFIX.size
        offset = cell_start + LENGTH_PREFIX.unpack_from(body, offset)[0]
        cell = body[cell_start:offset]
        try:
            # Clients serialize a NaN in a string tensor with str().
            cells.append(None if cell == b"nan" else cell.decode())
        except UnicodeDecodeError:
            cells.append(cell)  # The row parser rejects bytes, and reports the row and column.
    if offset != stop or len(cells) != cell_count:
        raise _create_tensor_error(name, "the element lengths do not match shape and binary_data_size")
    return cells


def _restore_float_dtype(cells: list[Any], tensor: InputTensor) -> list[Any]:
    """Cast binary cells back to their dtype: float32 0.1 matches the category 0.1, but not once widened to float64."""
    if tensor.json_data is not None:
        return cells
    return [cell if cell is None else LOW_PRECISION_DTYPES[tensor.datatype](cell) for cell in cells]


def _create_tensor_error(name: str, problem: str, code: str | None = None) -> InputError:
    return InputError(f"Tensor {format_cell(name)}: {problem}.", code=code)
