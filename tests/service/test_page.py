import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from kgdb import db
from tests.service.helpers import MARKUP, TOKEN, run_service, select_triple, wait_until

expect.set_options(timeout=30_000)
GRAPH_EXPRESSION = "document.querySelector('.stage .drawing')?.graph"


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-quic"])
        yield browser
        browser.close()


@pytest.fixture
def page(browser, client):
    """A page that fails the test on an exception, a CSP violation or a non-loopback request."""
    page, errors = browser.new_page(viewport={"width": 1280, "height": 800}), []
    page.on("pageerror", errors.append)
    page.on("dialog", errors.append)
    page.on("console", lambda m: "Content Security" in m.text and errors.append(m.text))
    page.on("request", lambda r: r.url.startswith("http://127.0.0.1:") or errors.append(r.url))
    yield page
    page.close()
    assert errors == []


def click_in_drawing(page, position):
    page.wait_for_function(f"() => Boolean({GRAPH_EXPRESSION})")
    page.click(".stage .drawing", position=page.evaluate(f"{GRAPH_EXPRESSION}.{position}"))


def test_page_navigates_from_search_to_explanation(page, client):
    page.goto(client.url)
    expect(page.locator(".welcome .row")).to_have_count(8)
    page.keyboard.press("/")
    page.keyboard.type("nobody")
    expect(page.locator("#matches")).to_have_text("No node is called “nobody”.")
    page.fill("#search input", "onerror")
    expect(page.get_by_role("option").first).to_contain_text(MARKUP)
    page.keyboard.press("Enter")
    expect(page.locator("h1")).to_have_text(MARKUP)

    neighbourhood = client.get("/neighbourhood", node="007", k=6)
    expect(page.locator(".facts a")).to_have_count(len(neighbourhood["facts"]))
    expect(page.locator(".predicted .row")).to_have_count(len(neighbourhood["predicted"]))
    citizenship = page.locator(".predicted .row", has_text="country3")
    expect(citizenship).to_contain_text("%")
    click_in_drawing(page, """$("edge.guess[target = 'node:country3']").renderedMidpoint()""")
    expect(page.locator(".claim h2")).to_have_text(f"{MARKUP} citizen_of country3")
    expect(page.locator(".reasons")).to_contain_text("town7 part_of country3")
    assert page.locator("main img").count() == 0

    click_in_drawing(page, "$id('node:town7').renderedPosition()")
    expect(page.locator("h1")).to_have_text("town7")
    page.go_back()
    expect(page.locator("h1")).to_have_text(MARKUP)
    page.set_viewport_size({"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375

    page.goto(f"{client.url}/#explore?node=twon7")
    expect(page.get_by_role("alert")).to_contain_text("Did you mean 'town7'")


def test_review_view_records_keyboard_verdicts(page, client, withdraw_reviews):
    queue = [select_triple(link) for link in client.get("/discover", n=4)]
    page.goto(f"{client.url}/#review")
    for keys, expected_counts in [
        ("", "0 accepted, 0 rejected"),
        ("a", "1 accepted, 0 rejected"),
        ("jr", "1 accepted, 1 rejected"),
        ("r", "1 accepted, 2 rejected"),
        ("u", "1 accepted, 1 rejected"),
    ]:
        page.keyboard.type(keys)
        expect(page.locator(".buttons [role=status]")).to_have_text(expected_counts)
    reviews = [(select_triple(row), row["verdict"]) for row in client.get("/reviews")]
    assert reviews == [(queue[2], "rejected"), (queue[0], "accepted")]
    expect(page.locator(".claim a").first).to_have_attribute("title", queue[3]["head"])


def test_undo_preserves_other_reviewers_verdicts(page, client, withdraw_reviews):
    first, second = map(select_triple, client.get("/discover", n=2))
    page.goto(f"{client.url}/#review")
    status = page.locator(".buttons [role=status]")
    expect(status).to_have_text("0 accepted, 0 rejected")
    client.post("/accept", **first)
    for keys, expected_text in [("a", "already accepted"), ("ua", "1 accepted")]:
        page.keyboard.type(keys)
        expect(status).to_contain_text(expected_text)
    client.post("/reject", **second)
    page.keyboard.type("u")
    expect(status).to_contain_text("has since been rejected")
    assert [select_triple(row) for row in client.get("/reviews")] == [second, first]


def test_undo_restores_last_link_in_queue(page, client, withdraw_reviews):
    [link] = client.get("/discover", n=1)

    def respond_with_single_link(route):
        route.fulfill(json=[row for row in client.get("/discover", n=1) if row == link])

    page.route("**/discover?*", respond_with_single_link)
    page.goto(f"{client.url}/#review")
    for key, expected_text in [("", "0 rejected"), ("r", "Nothing is left"), ("u", "0 rejected")]:
        page.keyboard.type(key)
        expect(page.locator("main")).to_contain_text(expected_text)
    expect(page.locator(".links .row")).to_have_count(1)


def test_page_renders_model_view_and_api_docs(page, client):
    page.goto(f"{client.url}/#model")
    mrr = client.get("/model/quality")["metrics"]["mrr"]
    expect(page.locator(".tile b").first).to_have_text(f"{mrr:.3f}")
    click_in_drawing(page, "nodes().last().renderedPosition()")
    expect(page.locator(".facts")).to_be_visible()

    page.get_by_role("link", name="API").click()
    expect(page.locator(".opblock-summary-path", has_text="/predict/new")).to_be_visible()


def test_page_prompts_for_token_and_shows_read_only_queue(page, model_directory):
    with run_service(model_directory, token=TOKEN) as token_client:
        page.goto(f"{token_client.url}/#review")
        for token, expected_text in [
            ("a-wrong-one", "The token is wrong."),
            (TOKEN, "--allow-review"),
        ]:
            page.get_by_label("Token").fill(token)
            page.keyboard.press("Enter")
            expect(page.locator("main")).to_contain_text(expected_text)
        expect(page.get_by_role("button", name="Accept")).to_be_disabled()


def test_page_takes_token_from_address_and_removes_it(page, model_directory):
    requests = []
    page.on("request", requests.append)
    with run_service(model_directory, token=TOKEN) as token_client:
        page.goto(f"{token_client.url}/#token={TOKEN}")
        expect(page.locator(".welcome .row")).to_have_count(8)
        assert page.url == f"{token_client.url}/"
        page.reload()
        expect(page.locator(".welcome .row")).to_have_count(8)

        page.get_by_role("link", name="API").click()
        operation = page.locator("[id$='-reviews'].opblock")
        operation.locator(".opblock-summary-control").click()
        operation.get_by_role("button", name="Try it out").click()
        with page.expect_response("**/reviews*") as response:
            operation.get_by_role("button", name="Execute").click()
        assert response.value.status == 200
        history = page.evaluate("navigation.entries().map((entry) => entry.url)")
    request_texts = [request.url + request.headers.get("referer", "") for request in requests]
    assert [text for text in history + request_texts if TOKEN in text] == []


@pytest.mark.thorough
def test_open_page_takes_token_of_restarted_service(page, model_directory):
    with run_service(model_directory, token=TOKEN) as token_client:
        page.goto(f"{token_client.url}/#token=an-expired-token")
        expect(page.locator("main")).to_contain_text("The token is wrong.")
        page.goto(f"{token_client.url}/#token={TOKEN}")
        expect(page.locator(".welcome .row")).to_have_count(8)


@pytest.mark.thorough
def test_service_and_page_recover_from_database_outage(page, client):
    query, server = {"head": "014", "relation": "knows"}, db.LocalServer()
    before = client.get("/predict", **query)
    server.stop()
    try:
        assert "kgdb db start" in client.get("/predict", 503, **query)
        client.get("/ready", 503)
        assert client.get("/health") == {"status": "ok"}
        page.goto(f"{client.url}/#explore?node=town1")
        expect(page.get_by_role("alert")).to_contain_text("kgdb db start")
    finally:
        server.start()
    expect(page.locator("h1")).to_have_text("town1")
    wait_until(lambda: client.send("GET", "/ready")[0] == 200)
    assert client.get("/predict", **query) == before
