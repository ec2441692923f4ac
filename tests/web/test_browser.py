"""The main paths, in a real browser."""

import re

import pytest
from helpers import DATA, QUIET_BROWSER, browser_path, synthetic_model, write_shards
from playwright.sync_api import expect, sync_playwright

import simulator as sim

EXAMPLE = sim.machine(gpu="RTX 5060 Ti 16GB", cpu="9700X", ram="32GB DDR5-6000", os="windows")
expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def tab():
    """The tests share one, since each new tab compiles plotly again."""
    path = browser_path()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET_BROWSER)
        yield browser.new_page(permissions=["clipboard-read", "clipboard-write"])


@pytest.fixture
def page(tab, url):
    """The page is loaded afresh. No test may leave a script error, or a request to elsewhere."""
    errors, requests = [], []
    tab.on("pageerror", lambda error: errors.append(error))
    tab.on("request", lambda sent: requests.append(sent.url))
    tab.set_viewport_size({"width": 1280, "height": 720})
    tab.goto(url)
    expect(tab.locator("#run-answer .plot-container")).to_have_count(2)
    yield tab
    assert errors == []
    assert [sent for sent in requests if not sent.startswith((url, "blob:"))] == []


def decode(n):
    speed = sim.predict("qwen3.6-35b-a3b", EXAMPLE, f"-ngl 99 -ncmoe {n} -c 32768").decode.tok_s
    return re.compile(rf"^{speed:.1f} tok/s")


def speed(page):
    return page.locator(".figures dd:visible").first


def type_in(page, field, text):
    page.locator(f'[id="{field}"]').fill(text)
    page.keyboard.press("Enter")


def view(page, name):
    page.get_by_role("navigation").get_by_role("button", name=name).click()


def copied(page, name):
    page.evaluate("document.getElementById('toast').replaceChildren()")
    page.get_by_role("button", name=name, exact=True).last.click()
    expect(page.locator("#toast")).to_have_text("Copied")
    return page.evaluate("navigator.clipboard.readText()")


def test_it_opens_on_an_example_and_the_address_holds_every_change(page):
    expect(speed(page)).to_have_text(decode(20))
    page.fill("#gpu0", "4090 48")
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    expect(page.locator("#run-answer")).to_contain_text("on RTX 4090 48GB")
    link = copied(page, "Copy link")
    assert "--gpu 'RTX 4090 48GB'" in copied(page, "moesim command")
    page.go_back()
    expect(speed(page)).to_have_text(decode(20))
    expect(page.locator("#gpu0")).to_have_value("RTX 5060 Ti 16GB")
    page.goto(link)
    page.reload()
    expect(page.locator("#run-answer")).to_contain_text("on RTX 4090 48GB")


def test_an_error_stands_beside_its_field_and_text_stays_text(page):
    hostile = "<img src=x onerror=boom()>"
    type_in(page, "cpu", hostile)
    expect(page.locator(".field:has(#cpu) .error")).to_contain_text(hostile)
    expect(page.locator("#cpu")).to_have_value(hostile)
    type_in(page, "cpu", "9700X")
    type_in(page, "flags", f"-ot '{hostile.replace('=', '')}=CPU'")
    expect(page.locator("#run-answer .code")).to_contain_text("<img src")
    expect(page.locator(".error, .columns img")).to_have_count(0)


def test_a_late_reply_does_not_overwrite_a_newer_one(page):
    held = []
    page.route("**/api/run", lambda route: held.append(route), times=1)
    type_in(page, "flags", "-ngl 99 -ncmoe 40 -c 32768")
    page.wait_for_timeout(200)
    late = held[0].fetch()
    type_in(page, "flags", "-ngl 99 -ncmoe 15 -c 32768")
    expect(speed(page)).to_have_text(decode(15))
    held[0].fulfill(response=late)
    page.wait_for_timeout(500)
    expect(speed(page)).to_have_text(decode(15))


def test_a_second_request_on_a_channel_cancels_the_first(page):
    answers = page.evaluate("""async () => {
        const main = document.querySelector("script[type=module]").src;
        const { ask } = await import(new URL("api.js", main));
        return (await Promise.all([1, 2].map(() => ask("one", "catalogue")))).map(Boolean);
    }""")
    assert answers == [False, True]


def test_the_keyboard_moves_a_slider_over_the_cliff_and_one_click_takes_the_best(page):
    view(page, "Tune it")
    expect(page.locator("#curve")).to_contain_text("spills into shared")
    page.locator("#slider-placement").focus()
    for _ in range(12):
        page.keyboard.press("ArrowLeft")
    expect(speed(page)).to_have_text(decode(8))
    expect(page.locator("#tune-headline")).to_contain_text("It spills")
    expect(page).to_have_url(re.compile(r"ncmoe\+8\+"))
    assert page.evaluate("document.getElementById('curve').data.at(-1).x") == [8]
    page.select_option("#aim", "agent")
    page.get_by_role("button", name="Take the best flags").click()
    best = sim.plan("qwen3.6-35b-a3b", EXAMPLE, workload="agent")
    expect(page.locator("#tune-command pre")).to_have_text(best.command)


def test_pins_stand_side_by_side_and_a_price_changes_the_verdict(page):
    view(page, "Compare and buy")
    page.click("#pins")
    expect(page.locator("#pinned th")).to_have_count(2)
    type_in(page, "gpu0", "RTX 3060")
    page.click("#pins")
    expect(page.locator("#pinned tr", has_text="Machine")).to_contain_text(
        re.compile("5060 Ti.*3060")
    )
    type_in(page, "budget", "300")
    expect(page.locator("#buy-verdict h2").first).to_contain_text("Keep what you have")
    type_in(page, "new-item", "RTX 3090")
    type_in(page, "price:RTX 3090", "250")
    expect(page.locator("#buy-verdict h2").first).to_contain_text("RTX 3090 for $250")
    expect(page.locator("#buy-verdict .legend")).to_contain_text("(pick)")


def test_a_dropped_log_is_diagnosed_and_calibrates_the_other_views(page):
    view(page, "Is my speed normal?")
    dropping = (
        "bytes => { const d = new DataTransfer();"
        " d.items.add(new File([new Uint8Array(bytes)], 'a.log')); return d }"
    )
    without_a_mark = (DATA / "server.log").read_text().encode("utf-16-le")
    data = page.evaluate_handle(dropping, list(without_a_mark))
    page.dispatch_event("#text", "drop", {"dataTransfer": data})
    expect(page.locator("#diagnosis h2")).to_contain_text("slower than it should be")
    page.get_by_role("button", name="Apply as a calibration").click()
    page.reload()
    expect(page.locator("#run-answer")).to_contain_text("Calibrated on 1 run")
    expect(page.locator("#gpu0")).to_have_value("RTX 4070")


def test_a_gguf_is_read_in_the_browser_and_only_its_header_is_sent(page, tmp_path):
    shards = write_shards(tmp_path, synthetic_model(), 2, tokens=90_000)
    with page.expect_request("**/api/header") as sent:
        page.set_input_files("#gguf", shards)
    assert len(sent.value.post_data) < 10_000 < shards[0].stat().st_size
    own = sim.predict(shards[0], EXAMPLE, "-ngl 99 -ncmoe 20 -c 32768").decode.tok_s
    expect(speed(page)).to_have_text(re.compile(rf"^{own:,.0f} tok/s"))
    (tmp_path / "page.gguf").write_text("<html>")
    page.set_input_files("#gguf", tmp_path / "page.gguf")
    expect(page.locator(".field:has(#model) .error")).to_contain_text("HTML web page")


def test_a_pasted_command_fills_the_form_and_nothing_overflows_a_phone(page):
    page.get_by_text("Paste a launch command").click()
    page.fill("#command", (DATA / "real-forms" / "two.ini").read_text())
    page.click("#read-command")
    page.select_option("#entry", "big")
    expect(page.locator("#flags")).to_have_value(re.compile("-ncmoe 16"))
    page.set_viewport_size({"width": 360, "height": 700})
    for name in ("Tune it", "Compare and buy", "Is my speed normal?", "Will it run?"):
        view(page, name)
        page.wait_for_load_state("networkidle")
        assert page.evaluate("document.documentElement.scrollWidth") == 360, name


def test_a_typed_key_never_reaches_the_address_and_a_pasted_path_reaches_the_command(page):
    addresses = []
    page.on("framenavigated", lambda frame: addresses.append(frame.url))
    type_in(page, "flags", "-ncmoe 30 --api-key SECRET")
    expect(page.locator("#flags")).to_have_value("-ncmoe 30 --api-key $LLAMA_API_KEY")
    assert "LLAMA_API_KEY" in copied(page, "Copy link")
    assert addresses
    assert "SECRET" not in str(addresses)

    page.get_by_text("Paste a launch command").click()
    page.fill("#command", "llama-server -m D:/llm/gpt-oss-20b-mxfp4.gguf -c 8192")
    page.get_by_role("button", name="Read it").click()
    expect(page.locator("#model")).to_have_value("gpt-oss-20b")
    view(page, "Tune it")
    expect(page.locator("#tune-command")).to_contain_text("-m D:/llm/gpt-oss-20b-mxfp4.gguf")
    type_in(page, "quant", "Q4_K_M")
    expect(page.locator("#tune-command")).to_contain_text("-hf unsloth/gpt-oss-20b-GGUF:Q4_K_M")


def test_the_headline_says_when_it_is_tight(page):
    flags = (f"-ngl 99 -ncmoe {n} -c 32768" for n in range(20))
    tight = next(one for one in flags if sim.predict("qwen3.6-35b-a3b", EXAMPLE, one).tight)
    type_in(page, "flags", tight)
    expect(page.locator("#run-answer .outcome")).to_contain_text("It is tight")
