from compression import zstd

import pytest

from demur.errors import TooLargeError
from demur.table.io.base import MAX_CHUNK_BYTES, MAX_TABLE_BYTES, MAX_TABLE_ROWS, WHOLE_TABLE
from demur.table.io.sources import open_table
from table.io.unparsed_tables import read_cells
from table.sample_tables import CSV_HEADER, CSV_ROW, assert_input_error, create_single_column_schema, parse_table

ACCENTED_ROW = CSV_ROW.replace("Red", "Zürich")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
@pytest.mark.parametrize("word", ["é", "Ås", "naïve", "€5", "œuf", "Größe", "niño", "½", "SÃO PAULO"])
def test_encoding_of_short_file_is_detected(write_file, word, encoding):
    schema = create_single_column_schema("category", categories=(word,))
    values, _ = parse_table(write_file(f"x,n\n{word},1\n", encoding=encoding), schema)
    assert values.tolist() == [[0]]


def test_encoding_is_detected_after_long_ascii_prefix(schema, write_file):
    values, _ = parse_table(write_file(CSV_HEADER + CSV_ROW * 20_000 + ACCENTED_ROW, encoding="cp1252"), schema)
    assert values[-1, 1] == schema.columns[1].categories.index("Zürich")


@pytest.mark.parametrize(("first_encoding", "last_encoding"), [("utf-8", "cp1252"), ("cp1252", "utf-8")])
def test_mixed_encodings_are_rejected(schema, write_file, first_encoding, last_encoding):
    prefix = (CSV_HEADER + ACCENTED_ROW + CSV_ROW * 20_000).encode(first_encoding)
    with assert_input_error("unreadable_file", "UTF-8"):
        parse_table(write_file(prefix + ACCENTED_ROW.encode(last_encoding)), schema)


CITIES_BY_ENCODING = {
    "cp1250": "Plzeň, Ústí, Havířov, Třebíč, České Budějovice",
    "iso8859-2": "Świnoujście, Elbląg, Gdańsk, Częstochowa, Dąbrowa Górnicza",
    "cp1251": "Новосибирск, Тверь, Саратов",
    "koi8-r": "Новосибирск, Тверь, Саратов",
    "cp866": "Новосибирск, Тверь, Саратов",
    "cp1252": "Orléans, Besançon, Köln, Tromsø, A Coruña",
    "cp1253": "Καλαμάτα, Χανιά, Ιωάννινα",
    "cp1254": "Balıkesir, Kahramanmaraş, Tekirdağ, Çankırı",  # noqa: RUF001
    "cp1255": "ירושלים, רחובות, הרצליה",
    "cp1256": "الإسكندرية, بيروت, الدوحة",
    "cp1257": "Klaipėda, Šiauliai, Panevėžys, Telšiai",
    "shift_jis": "東京, 京都, さいたま, 広島",
    "euc_jp": "東京, 京都, さいたま, 広島",
    "gbk": "北京, 天津, 重庆, 南京",
    "big5": "台北, 高雄, 基隆, 台中",
    "euc_kr": "서울, 수원, 울산, 부산",
    **dict.fromkeys(
        ["utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"], "Тверь, 東京"
    ),
}


@pytest.mark.parametrize("encoding", CITIES_BY_ENCODING)
def test_encoding_of_mostly_numeric_table_is_detected(write_file, encoding):
    rows = [(f"{index * 1.37:.2f}", city) for index, city in enumerate(CITIES_BY_ENCODING[encoding].split(", ") * 30)]
    path = write_file("x,city\n" + "".join(f"{x},{city}\n" for x, city in rows), encoding=encoding)
    assert read_cells(path, ["x", "city"]) == (rows, {})


@pytest.mark.parametrize("template", ["£{}", "{} €", "{}°C", "{} m²", "{} µg", "{}\xa0000"])
def test_symbols_in_windows_1252_are_detected(write_file, template):
    rows = [(template.format(index * 7),) for index in range(100)]
    assert read_cells(write_file("x\n" + "".join(f"{x}\n" for (x,) in rows), encoding="cp1252"), ["x"]) == (rows, {})


def test_names_of_several_languages_in_windows_1252_are_detected(write_file):
    names = ["Søren", "José", "Müller", "François", "Zoë", "Núñez"]
    rows, _ = read_cells(write_file("\n".join(["name", *names]), encoding="cp1252"), ["name"])
    assert rows == [(name,) for name in names]


def test_file_too_short_to_detect_requires_encoding(write_file):
    path = write_file("x,city\n1,Děčín\n", encoding="cp1250")
    with assert_input_error("ambiguous_input", "encoding="):
        read_cells(path, ["city"])
    assert read_cells(path, ["city"], encoding="windows-1250") == ([("Děčín",)], {})


@pytest.mark.parametrize(
    ("encoding", "code"), [("utf-9", "invalid_option"), ("hex", "invalid_option"), ("utf-8", "unreadable_file")]
)
def test_wrong_encoding_option_is_rejected(write_file, encoding, code):
    with assert_input_error(code, encoding):
        read_cells(write_file("city\nKöln\n", encoding="cp1252"), ["city"], encoding=encoding)


@pytest.mark.integration
def test_long_rows_make_smaller_chunks(write_file):
    path = write_file("x,note\n" + f"1,{'a' * (MAX_CHUNK_BYTES // 50)}\n" * 150)
    with open_table(path, ["x"], 1_000) as table:
        row_counts = [chunk.row_count for chunk in table.read_chunks([0])]
    assert sum(row_counts) == 150
    assert max(row_counts) <= 100


@pytest.mark.integration
def test_line_past_limit_is_rejected(write_file):
    with pytest.raises(TooLargeError, match=f"{MAX_CHUNK_BYTES:,}"):
        read_cells(write_file(b"x\n" + b"a" * (MAX_CHUNK_BYTES + 100_000)), ["x"])


@pytest.mark.integration
@pytest.mark.parametrize(
    ("line", "limit"),
    [(b"1,2\n", MAX_TABLE_ROWS), (b"a" * 999 + b"\n", MAX_TABLE_BYTES)],
    ids=["rows", "bytes"],
)
def test_compressed_training_table_past_limit_is_rejected(write_file, line, limit):
    path = write_file(zstd.compress(b"x,y\n") + zstd.compress(line * (10**7 // len(line))) * 100, "table.csv.zst")
    with pytest.raises(TooLargeError, match=f"{limit:,}"):
        read_cells(path, ["y"], WHOLE_TABLE)
