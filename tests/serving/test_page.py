"""The page, in a headless Chromium that is on the PATH."""

import shutil

import pytest

from transformer import Delta, ReplyStream, Translator

playwright = pytest.importorskip("playwright.sync_api")
expect = playwright.expect
HOSTILE = """<img src=x onerror="window.ran=1"></div><script>window.ran=1</script>&amp;"""


@pytest.fixture(scope="module")
def browser():
    if (program := shutil.which("chromium")) is None:
        pytest.skip("chromium is not on the PATH")
    expect.set_options(timeout=30_000)
    with playwright.sync_playwright() as driver:
        only_local = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
        browser = driver.chromium.launch(
            executable_path=program, args=[only_local, "--no-proxy-server"]
        )
        yield browser
        browser.close()


@pytest.fixture
def page(browser):
    """The test fails if a script does, a text becomes HTML, or anything comes from elsewhere."""
    with browser.new_page() as page:
        urls, errors = [], []
        page.on("request", lambda request: urls.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("console", lambda m: "Content Security" in m.text and errors.append(m.text))
        yield page
        assert page.evaluate("window.ran") is None and errors == []
        assert page.locator("img, b, main script").count() == 0
        assert all(url.startswith(page.url) for url in urls)


def use(page, model, **fields):
    page.locator("nav button", has_text=model).click()
    section = page.locator("section:visible")
    for name, value in fields.items():
        section.locator(f"[name={name}]").fill(value)
    section.locator("button").first.click()
    return section


def test_each_model_can_be_tried_and_text_stays_text(page, serve, tasks, monkeypatch):
    monkeypatch.setattr(Translator, "translate", lambda _, texts: [HOSTILE for _ in texts])
    page.goto(str(serve(tasks | {"<b>id": tasks["base"]}).base_url))
    chat = use(page, "chat", input="Think.")
    expect(chat.locator(".turn")).to_have_text(["Think.", "Let me see.Yes."])
    expect(chat.locator(".status")).to_contain_text("tokens in")
    chat.get_by_text("New chat").click()
    expect(chat.locator(".turn")).to_have_count(0)

    with_hostile = {"query": "cat", "input": f"{HOSTILE}\ncat"}
    expect(use(page, "encoder", **with_hostile).locator(".bar").last).to_have_text("cat1.000")
    expect(page.locator("section:visible .output")).to_contain_text(HOSTILE)
    expect(use(page, "reranker", **with_hostile).locator(".output")).to_contain_text(HOSTILE)
    expect(use(page, "router", input="good fine").locator("strong")).to_have_text("<b>yes</b>")
    tagged = use(page, "tagger", input="😀 the cat sat").locator(".card")
    expect(tagged).to_have_text("😀 the catPET sat")
    expect(use(page, "translator", input=HOSTILE).locator(".text")).to_have_text([HOSTILE] * 2)

    deltas, hostile = ReplyStream.deltas, Delta(HOSTILE, HOSTILE)
    monkeypatch.setattr(ReplyStream, "deltas", lambda own: [*deltas(own), hostile][-1:])
    turns = use(page, "chat", input=HOSTILE, max_tokens="1").locator(".turn")
    expect(turns).to_have_text([HOSTILE, HOSTILE * 2])
    expect(use(page, "<b>id", input="the", max_tokens="1").locator(".card")).to_have_text(
        "the" + HOSTILE
    )


def test_the_key_an_error_and_stopping(page, serve, steps, until):
    page.goto(str(serve(api_key="sesame").base_url))
    page.get_by_label("Key").fill("wrong")
    page.keyboard.press("Enter")
    expect(page.get_by_role("alert")).to_have_text("That is not the key.")
    page.get_by_label("Key").fill("sesame")
    page.keyboard.press("Enter")

    chat = use(page, "chat", input="x " * 2000)
    expect(chat.get_by_role("alert")).to_contain_text("window")
    expect(chat.locator("[name=input]")).to_have_value("x " * 2000)
    base = use(page, "base", input="the", temperature="0", max_tokens="8000")
    until(lambda: page.wait_for_timeout(10) or steps)
    base.get_by_text("Stop").click()
    expect(base.locator(".status")).to_have_text("Stopped")
