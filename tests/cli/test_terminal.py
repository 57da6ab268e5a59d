import pytest

from demur.cli.terminal import print_table, show_progress


def test_table_columns_are_aligned_without_trailing_spaces(capsys):
    print_table(("column", "count", ""), [("age", 1200, "drifted"), ("地域", 3, "")])
    assert capsys.readouterr().out.splitlines() == [
        "  column  count",
        "  age     1200   drifted",
        "  地域    3",
        "",
    ]


@pytest.mark.parametrize("text", ["[bold]a[/bold] [/b] :smile:", "long name " * 50 + "x" * 500], ids=["markup", "long"])
def test_table_cells_are_printed_verbatim(capsys, monkeypatch, text):
    monkeypatch.setenv("COLUMNS", "20")
    print_table((text, "b"), [(text, "c")])
    assert capsys.readouterr().out == f"  {text}  b\n  {text}  c\n\n"


def test_control_characters_in_table_cells_are_escaped(capsys):
    print_table(("name",), [("\x1b[2Ja\nb",)])
    assert capsys.readouterr().out == "  name\n  \\x1b[2Ja\\nb\n\n"


def test_progress_without_terminal_prints_each_stage_once(capsys):
    with show_progress() as report_progress:
        for stage, fraction in [("Reading", 0), ("Reading", 0.5), ("Fitting", 0), ("Fitting", 1)]:
            report_progress(stage, fraction)
    captured = capsys.readouterr()
    assert (captured.out, captured.err.split()) == ("", ["Reading...", "Fitting..."])
