import shutil
from dataclasses import replace

import polars as pl
import pytest
from playwright.sync_api import sync_playwright

import kgdb
from tests.toy_data import make_town_triples

NAME, RELATION, TOWN = "=1+<i>1</i>", "</h2><script>alert(1)</script>", "<img src=x>$^$日"


@pytest.fixture
def page():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        yield browser.new_page(offline=True)
        browser.close()


@pytest.fixture
def comparison(tmp_path, faulty_model):
    triples = [
        (head, RELATION, TOWN + tail[4:]) if relation == "lives_in" else (head, relation, tail)
        for head, relation, tail in make_town_triples(60)
    ]
    graph = replace(kgdb.load(triples), name=NAME, origin="wn18")
    names = ["distmult", "transe", "faulty"]
    return kgdb.compare(graph, names, out=tmp_path, plot_relation=RELATION, epochs=3, dim=8)


def test_csv_escapes_formula_like_names(comparison):
    assert set(pl.read_csv(comparison.csv)["graph"]) == {f"'{NAME}"}


def test_report_renders_offline_and_escapes_names(page, comparison):
    requests, messages = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: messages.append(message.text))
    page.goto(comparison.report.as_uri())
    assert (requests, messages) == ([comparison.report.as_uri()], [])

    assert page.locator("script, img, i").count() == 0
    assert NAME in page.inner_text("h1")
    assert f"Offsets of {RELATION}" in page.locator("h2").all_inner_texts()
    assert TOWN in page.text_content("#offsets")
    assert page.inner_text(".failed") == "faulty failed. RuntimeError: out of <b>luck</b>"

    hits_at_10 = comparison.table.filter(model="transe")["hits@10"].item()
    cells = page.locator("#results tr", has_text="transe").locator("td").all_inner_texts()
    assert cells[4].split() == [f"{hits_at_10:.3f}", "0.924"]
    assert "LibKGE" in page.inner_text("#sources")
    assert page.locator("#categories td[title]").count() >= 4
    assert page.text_content("#trends").index("2013") < page.text_content("#trends").index("2015")
    for section in ("trends", "curves", "offsets"):
        boxes = [plot.bounding_box() for plot in page.locator(f"#{section} svg").all()]
        assert [box["height"] > 100 for box in boxes] == [True, True]

    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375
