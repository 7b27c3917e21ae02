"""The atlas and the rating page in headless Chromium, opened from disk."""

import os
import shutil
from dataclasses import replace

import pytest
from conftest import BRIEF, directions
from playwright.sync_api import expect, sync_playwright
from test_report import HOSTILE

import evoker

FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
FLAGS += ["--no-first-run", "--disable-sync", "--host-resolver-rules=MAP * ~NOTFOUND"]
TEXT = "".join(HOSTILE) + " \r\n'"


@pytest.fixture(scope="module")
def browser():
    program = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not program:
        pytest.skip("Chromium is not on the PATH; install it, or set CHROMIUM to its path.")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=FLAGS)


@pytest.fixture
def page(browser):
    """Fails the test on any console message, script error or request beyond the page itself."""
    context = browser.new_context(viewport={"width": 1400, "height": 900})
    context.grant_permissions(["clipboard-read", "clipboard-write"])
    page, faults = context.new_page(), []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", faults.append)
    page.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))
    yield page
    context.close()
    assert faults == []


@pytest.fixture(scope="module")
def atlas(tmp_path_factory):
    """300 latents, so that most cards are packed. Latent 200 has hostile tokens."""
    first = evoker.explain(directions("llama")[0], steps=1)

    def variant(latent):
        tokens = HOSTILE if latent == 200 else [f" word{latent}x"]
        ones, text = [1.0] * len(tokens), TEXT if latent == 200 else tokens[0]
        prompt = replace(first.prompts[0], text=text, tokens=tokens, values=ones, free=(0, len(ones)))
        prompt = replace(prompt, activation=1.0 + (7 * latent) % 300)
        return replace(first, latent=latent, prompts=[prompt], anatomy=None)

    return evoker.write_page(list(map(variant, range(300))), tmp_path_factory.mktemp("atlas") / "atlas.html").as_uri()


def card(page):
    return page.locator("article:visible")


def test_search_sort_and_open_a_card(page, atlas):
    page.goto(atlas)
    latents = page.locator("#rows a")
    expect(card(page).locator("h2")).to_have_text("Latent 0")
    page.get_by_role("button", name="activation").click()
    expect(latents.first).to_have_text("257")
    page.get_by_role("button", name="activation").click()
    expect(latents.first).to_have_text("0")
    page.get_by_role("button", name="Show more").click()
    expect(latents).to_have_count(200)
    page.get_by_role("searchbox").press_sequentially("WORD123x")
    expect(latents).to_have_text(["123"])
    page.locator("#rows td.text").first.click()
    expect(card(page).locator("h2")).to_have_text("Latent 123")
    expect(card(page).locator("span[title]").first).to_have_attribute("title", "␣word123x: 1.000")
    assert page.url.endswith("#latent-123")


def test_a_link_opens_a_packed_card_whose_tokens_stay_text(page, atlas):
    page.goto(f"{atlas}#latent-200")
    expect(card(page)).to_contain_text("".join(HOSTILE[:4]))
    page.get_by_role("searchbox").fill("</script>")
    expect(page.locator("#rows")).to_contain_text("".join(HOSTILE[:4]))
    expect(page.locator("img")).to_have_count(0)
    card(page).get_by_role("button", name="Copy").click()
    expect(card(page).get_by_role("button")).to_have_text("Copied")
    assert page.evaluate("() => navigator.clipboard.readText()") == TEXT


def test_by_keyboard_alone_on_a_narrow_screen(page, atlas):
    page.set_viewport_size({"width": 360, "height": 700})
    page.goto(atlas)
    expect(card(page)).to_have_count(0)
    page.keyboard.type("/29")
    page.keyboard.press("Enter")
    expect(card(page).locator("h2")).to_have_text("Latent 29")
    assert page.evaluate("() => document.documentElement.scrollWidth") <= 360
    page.keyboard.press("j")
    expect(card(page).locator("h2")).to_have_text("Latent 129")
    page.keyboard.press("Escape")
    expect(page.get_by_role("searchbox")).to_be_visible()


def test_rate_reload_and_export(page, tmp_path):
    for method in ("gcg", "beast"):
        evoker.visualize(directions("llama")[:2], method, out=tmp_path / method, **BRIEF[method])
    sheet = evoker.studies.rating_sheet(tmp_path)
    page.goto(evoker.write_rating_page(sheet, tmp_path / "rate.html").as_uri())
    page.get_by_label("Your name").press_sequentially('=1, "2"\n')
    page.keyboard.type("52k3")
    page.reload()
    expect(page.get_by_role("status")).to_have_text("2 of 4 rated")
    page.keyboard.type("1")
    with page.expect_download() as download:
        page.get_by_role("button", name="Export ratings").click()
    download.value.save_as(tmp_path / "ratings.csv")
    table = evoker.studies.ratings(tmp_path, tmp_path / "ratings.csv").to_frame()
    items = [item.id for task in sheet for item in task.items]
    assert dict(zip(table["item"], table["rating"], strict=True)) == dict(zip(items, [5, 3, 1], strict=False))
    assert set(table["rater"]) == {'\'=1, "2"'}
