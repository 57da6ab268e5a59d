"""Reading of a table's unparsed cells, for the tests of the readers."""

from demur.table.io.sources import open_table


def read_cells(source, column_names, chunk_size=100, **options):
    """Return the cells of `column_names` as one tuple per row, and the error of each malformed row by its index."""
    rows, errors = [], {}
    with open_table(source, column_names, chunk_size, **options) as table:
        for chunk in table.read_chunks([table.get_column_index(name) for name in column_names]):
            assert chunk.row_count <= chunk_size
            errors |= {len(rows) + row: message for row, message in chunk.row_errors.items()}
            rows += zip(*(cells.to_list() for cells in chunk.columns), strict=True)
    return rows, errors
