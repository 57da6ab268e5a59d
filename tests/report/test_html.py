import errno
import json
from dataclasses import replace
from datetime import UTC, datetime

import polars as pl
import pytest

import demur
from demur.train import fit, refit
from support.browser import has_horizontal_overflow, launch_chromium, open_page
from support.evaluation_data import generate_prices
from support.html_injection_data import (
    CATEGORIES,
    CATEGORY,
    CLASSES,
    DATE,
    INJECTED_SELECTOR,
    NUMBER,
    TARGET,
    fit_model,
    generate_table,
)
from support.synthetic_data import FAST_FIT_OPTIONS

pytestmark = pytest.mark.integration

TRAINING_PLOT_IDS = {"prior-check", "posterior-check", "learning-curves"}
PLOT_IDS = {"risk", "reliability", "coverage", "entropy", "drift", "histograms"} | TRAINING_PLOT_IDS
REGRESSION_PLOT_IDS = {"prediction-density", "risk", "width-coverage", "drift", "histograms", "learning-curves"}
GET_BOXES_SCRIPT = "elements => elements.map(element => element.getBoundingClientRect().toJSON())"


@pytest.fixture(name="browser", scope="module")
def start_browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(name="report_path")
def get_report_path(tmp_path):
    return tmp_path / "report.html"


def get_rendered_plot_ids(page):
    return set(page.locator(".plot:has(svg)").evaluate_all("containers => containers.map(({ id }) => id)"))


def test_report_of_100000_rows_is_small_and_matches_json(evaluate_frame, report_path, browser):
    evaluation = evaluate_frame(generate_table(100_000, seed=1), "--report", report_path)
    scores = evaluation["scores"]
    assert scores["rows"] == 100_000
    assert report_path.stat().st_size < 1_000_000
    with open_page(browser, report_path.as_uri()) as page:
        assert json.loads(page.text_content("#figures")) == evaluation
        assert page.inner_text("main").startswith(evaluation["verdict"]["headline"])
        assert page.locator(".metrics dd").evaluate_all("elements => elements.map(dd => dd.firstChild.data)") == [
            *(f"{scores[name]:.1%}" for name in ("referred", "accepted_error", "accuracy", "coverage")),
            f"{scores['set_size']:.2f}",
            f"{scores['calibration_error']:.1%}",
            *(f"{scores[name]:.4f}" for name in ("log_loss", "brier")),
        ]
        assert f"{scores['referred']:.1%} referred, {scores['accepted_error']:.1%} wrong" in page.text_content("#risk")
        assert get_rendered_plot_ids(page) == PLOT_IDS


def test_plots_have_one_mark_per_data_point(evaluate_frame, report_path, browser):
    # Plot drops a point whose channel is undefined, so a misspelled key leaves an empty plot without an error.
    evaluation = evaluate_frame(generate_table(500, seed=1), "--report", report_path)
    expected_counts = {
        "#risk [aria-label=line] path[d*=L]": 2,
        "#reliability circle": len(evaluation["reliability"]),
        "#coverage [aria-label=dot] > *": len(CLASSES),
        "#entropy [aria-label=rect] > *": 2 * len(evaluation["entropy"]),
        "#drift [aria-label=vector] > *": len(evaluation["drift"]),
        "#drift [aria-label=rule] line": len(evaluation["drift"]),
        "#histograms [aria-label=rule] line": 2 * sum(len(drift["bins"]) for drift in evaluation["drift"][:3]),
        "#prior-check [aria-label=rect] > *": len(evaluation["training"]["prior_check"]["confidence_histogram"]),
        "#posterior-check circle": len(CLASSES),
        "#learning-curves circle": len({point["member"] for point in evaluation["training"]["learning_curve"]}),
    }
    with open_page(browser, report_path.as_uri()) as page:
        assert {selector: page.locator(selector).count() for selector in expected_counts} == expected_counts


def test_html_in_names_is_escaped(evaluate_frame, report_path, browser):
    evaluate_frame(generate_table(500, seed=1), "--report", report_path, "--by", CATEGORY, "--by", NUMBER)
    with open_page(browser, report_path.as_uri()) as page:
        assert page.locator(INJECTED_SELECTOR).count() == 0
        assert all(name in page.inner_text("#subgroups-0") for name in CATEGORIES)
        assert TARGET in page.inner_text("header")
        for selector, names in (("#coverage", CLASSES), ("#classes", CLASSES), ("#drift", [NUMBER, DATE])):
            assert all(name in page.text_content(selector) for name in names)


def test_unlabeled_report_fits_phone_viewport(evaluate_frame, report_path, browser):
    evaluation = evaluate_frame(generate_table(500, seed=1).drop(TARGET), "--report", report_path)
    with open_page(browser, report_path.as_uri(), viewport={"width": 360, "height": 700}, color_scheme="dark") as page:
        assert get_rendered_plot_ids(page) == PLOT_IDS - {"reliability", "coverage", "entropy"}
        assert f"{evaluation['expected']['error']:.1%}" in page.inner_text(".metrics")
        assert not has_horizontal_overflow(page)


def test_verdict_is_readable_without_javascript(evaluate_frame, report_path, browser):
    evaluation = evaluate_frame(generate_table(500, seed=1), "--report", report_path)
    findings = evaluation["verdict"]["findings"]
    with open_page(browser, report_path.as_uri(), java_script_enabled=False) as page:
        assert page.locator("#verdict li").all_inner_texts() == [finding["text"] for finding in findings]
        assert page.locator("#summary p").all_inner_texts() == evaluation["verdict"]["summary"]
        assert page.locator("#guarantees li").all_inner_texts() == evaluation["guarantees"]


def test_report_has_date_of_check(evaluate_frame, report_path, browser):
    started_at = datetime.now(UTC).replace(microsecond=0)
    evaluate_frame(generate_table(50, seed=1), "--report", report_path)
    with open_page(browser, report_path.as_uri()) as page:
        checked_at = datetime.fromisoformat(page.get_attribute("header time", "datetime"))
        assert started_at <= checked_at <= datetime.now(UTC)
        assert str(checked_at.date()) in page.inner_text("header time")


def test_printed_report_has_collapsed_tables_and_plots_of_page_width(evaluate_frame, report_path, browser):
    evaluate_frame(generate_table(500, seed=1), "--report", report_path)
    with open_page(browser, report_path.as_uri(), java_script_enabled=False) as page:
        assert not page.locator("#columns").is_visible()
        page.emulate_media(media="print")
        assert page.locator("#columns").is_visible()
    with open_page(browser, report_path.as_uri()) as page:
        page.evaluate("""addEventListener("beforeprint", () => {
            window.printedWidth = document.querySelector("#drift svg").clientWidth;
        })""")
        page.pdf()
        assert page.evaluate("printedWidth") < 700 < page.locator("#drift svg").bounding_box()["width"]


def test_phone_shows_every_table_cell_and_distinct_names(report_path, browser):
    def create_name(middle):
        return f"number of calls to customer service in {middle} of the last year, without transferred calls"

    frame = generate_table(600, seed=1).rename({NUMBER: create_name("March"), CATEGORY: create_name("April")})
    frame = frame.with_columns(pl.col(TARGET).replace(CLASSES, [create_name("May"), create_name("June")]))
    model = fit(frame, TARGET, refer_rate=0.2, device="cpu", **FAST_FIT_OPTIONS)
    demur.check(model, frame, by=TARGET, report=report_path, device="cpu")
    with open_page(browser, report_path.as_uri(), viewport={"width": 390, "height": 800}) as page:
        assert not has_horizontal_overflow(page)
        assert page.locator("#classes td[data-heading='Wrongly accepted']:visible").count() == 2
        boxes = page.locator(".table-card td, .row-names text").evaluate_all(GET_BOXES_SCRIPT)
        assert all(0 <= box["left"] <= box["right"] <= 390 for box in boxes)
        for plot_id, months in (("drift", ("March", "April")), ("coverage", ("May", "June"))):
            names = page.locator(f"#{plot_id} .row-names text").evaluate_all("all => all.map(e => e.firstChild.data)")
            assert all(sum(month in name for name in names) == 1 for month in months)
        # The only text inside the risk plot is that of its axes, so none can cover a curve.
        assert page.locator("#risk svg [aria-label=text]").count() == 0


@pytest.mark.parametrize("policy_options", [{}, {"tolerance": 30, "max_error": 0.1}], ids=["default", "tolerance"])
def test_regression_report_plots_every_point_inside_its_axes(regression_model, policy_options, report_path, browser):
    model = refit(regression_model, **policy_options)
    evaluation = demur.check(model, generate_prices(1500, seed=1), report=report_path, device="cpu")
    with open_page(browser, report_path.as_uri(), viewport={"width": 390, "height": 800}) as page:
        assert get_rendered_plot_ids(page) == REGRESSION_PLOT_IDS
        assert f"{evaluation['scores']['rmse']:.4g}" in page.inner_text(".metrics")
        assert not has_horizontal_overflow(page)
        for plot_id, selector, expected_count in (
            ("prediction-density", "circle", len(evaluation["prediction_density"])),
            ("width-coverage", "[aria-label=dot] > *", 3),
            ("risk", "[aria-label=line] path[d*=L], circle", 3),
        ):
            [frame] = page.locator(f"#{plot_id} svg").evaluate_all(GET_BOXES_SCRIPT)
            boxes = page.locator(f"#{plot_id}").locator(selector).evaluate_all(GET_BOXES_SCRIPT)
            assert len(boxes) == expected_count
            assert all(frame["top"] <= box["top"] <= box["bottom"] <= frame["bottom"] for box in boxes)


@pytest.mark.parametrize("frame", [generate_prices(1, seed=1), generate_prices(200, seed=1).drop("price")])
def test_regression_report_renders_for_one_row_and_without_labels(regression_model, frame, report_path, browser):
    demur.check(regression_model, frame, report=report_path, device="cpu")
    with open_page(browser, report_path.as_uri()) as page:
        assert ("prediction-density" if "price" in frame else "risk") in get_rendered_plot_ids(page)


def test_report_renders_for_one_row_and_imported_model(evaluate_frame, report_path, browser, tmp_path):
    model = fit_model()
    absent_fields = {"prior_check": None, "posterior_check": None, "held_out": None, "learning_curve": ()}
    record = model.manifest.record.model_copy(update={"origin": "imported", **absent_fields})
    replace(model, manifest=model.manifest.model_copy(update={"record": record})).save(tmp_path / "imported")
    evaluate_frame(generate_table(1, seed=1), "--report", report_path, model=tmp_path / "imported")
    with open_page(browser, report_path.as_uri()) as page:
        assert get_rendered_plot_ids(page) == PLOT_IDS - {"risk"} - TRAINING_PLOT_IDS
        assert "was imported" in page.inner_text("main")


def test_invalid_report_path_is_rejected_without_modifying_inputs(run_check, model_directory, tmp_path):
    (tmp_path / "table.html").symlink_to(tmp_path / "table.csv")
    (tmp_path / "manifest.html").symlink_to(model_directory / "manifest.json")
    (tmp_path / "directory.html").mkdir()
    frame, model_files = generate_table(50, seed=1), {path: path.read_bytes() for path in model_directory.iterdir()}
    for path, expected_code, expected_cause in (
        (tmp_path / "table.csv", "invalid_option", "input table"),
        (tmp_path / "table.html", "invalid_option", "input table"),
        (model_directory / "report.html", "invalid_option", "model directory"),
        (tmp_path / "manifest.html", "invalid_option", "model directory"),
        (tmp_path / "other.csv", "invalid_option", ".html"),
        (tmp_path / "directory.html", "invalid_option", "file"),
        (tmp_path / "absent/report.html", "write_failed", "directory"),
    ):
        error = run_check(frame, "--report", path).exception
        assert error.code == expected_code
        assert str(path) in str(error)
        assert expected_cause in str(error).replace(str(tmp_path), "")
        assert (tmp_path / "table.csv").read_text() == frame.write_csv()
    assert {path: path.read_bytes() for path in model_directory.iterdir()} == model_files


def test_existing_report_is_replaced_only_on_success(run_check, report_path, tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    report_path.write_text("previous report")
    assert run_check(generate_table(0, seed=1), "--report", report_path).exception.code == "empty_table"
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", raise_disk_full)
        assert run_check(generate_table(50, seed=1), "--report", report_path).exception.code == "write_failed"
    assert report_path.read_text() == "previous report"
    assert run_check(generate_table(50, seed=1), "--report", report_path).exit_code == 0
    assert report_path.read_text().rstrip().endswith("</html>")
    assert {path.name for path in tmp_path.iterdir()} == {"report.html", "table.csv"}
