"""The page in a real browser, by kind of fault. Tests wait for conditions, and never for a time."""

import json
import re
import shlex
from urllib.parse import urlencode

import numpy as np
import pytest
from helpers import DATA, QUIET_BROWSER, browser_path, synthetic_model, write_shards
from playwright.sync_api import expect, sync_playwright

import simulator as sim
from simulator.presentation.blocks import figure

MODEL, FLAGS = "gpt-oss-120b", "-ngl 99 -ncmoe 30 -c 8192"
PC = {"gpu": "RTX 3090", "cpu": "7950X", "ram": "64GB DDR5-6000"}
OWN = PC | {"model": MODEL, "flags": FLAGS, "own": "yes"}
STALE = re.compile("stale")
expect.set_options(timeout=90_000)


@pytest.fixture(scope="module")
def tab():
    path = browser_path()
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=QUIET_BROWSER)
        page = browser.new_page(permissions=["clipboard-read", "clipboard-write"], has_touch=True)
        page.set_default_timeout(90_000)
        yield page


class User:
    """Each action returns once the page has nothing more to wait for."""

    def __init__(self, page, url):
        self.page, self.url = page, url

    def __getitem__(self, field):
        return self.page.locator(f'[id="{field}"]')

    def waits(self):
        expect(self["main"]).to_have_attribute("aria-busy", "false")

    def opens(self, view, state=OWN):
        self.page.goto("about:blank")
        self.page.goto(f"{self.url}#{urlencode(state | {'view': view})}")
        self.waits()

    def types(self, field, text, waits=True):
        self[field].fill(text)
        self.page.keyboard.press("Enter")
        if waits:
            self.waits()

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True).first

    def clicks(self, name):
        self.button(name).click()
        self.waits()

    def copies(self, name):
        self.page.evaluate("document.getElementById('toast').replaceChildren()")
        self.button(name).click()
        expect(self["toast"]).to_have_text("Copied")
        return self.page.evaluate("navigator.clipboard.readText()")

    def drops(self, name, content):
        making = """([name, bytes]) => {
            const dropped = new DataTransfer();
            dropped.items.add(new File([new Uint8Array(bytes)], name));
            return dropped;
        }"""
        data = self.page.evaluate_handle(making, [name, list(content)])
        self["main"].dispatch_event("drop", {"dataTransfer": data})

    def next_request(self, path, handler):
        """The route stays on afterwards, since a request can hang while one is taken off."""
        waiting = [handler]
        self.page.route(
            f"**/api/{path}", lambda route: waiting.pop()(route) if waiting else route.fallback()
        )

    def is_kept_waiting(self, path, action):
        """Do the action, and give its request, which has no reply until the test sends one."""
        held = []
        self.next_request(path, held.append)
        action()
        while not held:
            assert self["main"].get_attribute("aria-busy") == "true"
        return held[0]

    def echo(self, field):
        return self.page.locator(f'.field:has([id="{field}"]) .echo')

    @property
    def speed(self):
        return self.page.locator(".figures b").first

    @property
    def command(self):
        return self.page.locator("main .code pre").first

    @property
    def verdict(self):
        return self.page.locator("#answer h2")

    def screen(self):
        values = self.page.locator("[data-field]:visible, #log:visible")
        return self.page.locator(".columns").inner_text(), values.evaluate_all(
            "fields => fields.map(field => field.value)"
        )


@pytest.fixture
def user(tab, url):
    """No test may leave a script error, or a request to elsewhere."""
    errors, requests = [], []
    tab.on("pageerror", lambda error: errors.append(error))
    tab.on("request", lambda sent: requests.append(sent.url))
    tab.set_viewport_size({"width": 1280, "height": 900})
    yield User(tab, url)
    tab.unroute_all(behavior="ignoreErrors")
    assert errors == []
    assert [sent for sent in requests if not sent.startswith((url, "blob:"))] == []


def decode(pc, n):
    return figure(sim.predict(MODEL, pc, f"-ngl 99 -ncmoe {n} -c 8192").decode.tok_s)


def test_a_newcomer_gives_a_machine_by_keyboard_and_gets_a_model_and_its_command(user):
    user.opens("", {"least": "40"})
    expect(user.page.get_by_text("What machine do you have?")).to_be_visible()
    user["gpu"].fill("3060 12")
    user.page.keyboard.press("ArrowDown")
    user.page.keyboard.press("Enter")
    expect(user.echo("gpu")).to_have_text("RTX 3060 12GB, 12 GiB of VRAM")
    user.waits()
    expect(user.verdict).to_contain_text("Download")
    expect(user["gpu"]).to_be_focused()
    expect(user["answer"]).to_contain_text("Thireus")  # Its licence asks for the credit.
    assert user.copies("moesim command") == "moesim recommend --gpu 'RTX 3060 12GB' --min-speed 40"
    command = user.copies("Copy")
    user.page.get_by_role("button", name="Open").first.press("Enter")
    expect(user.verdict).to_have_text("It fits")
    expect(user.command).to_have_text(command)
    expect(user["main"]).to_be_focused()


def test_a_name_typed_before_the_catalogue_arrives_is_what_the_arrow_key_finds(user):
    user.page.goto("about:blank")
    late = user.is_kept_waiting("catalogue", lambda: user.page.goto(user.url))
    user["gpu"].fill("3060 12")
    late.continue_()
    user.waits()
    user.page.keyboard.press("ArrowDown")
    expect(user["gpu-list"].get_by_role("option")).to_have_text(["RTX 3060 12GB"], timeout=5000)


def test_nothing_outlives_the_machine_or_model_that_it_was_for(user):
    two_cards = {"gpu": "2x RTX 3090", "os": "windows", "pcie": "3.0x4", "quant": "MXFP4"}
    user.opens("run", OWN | two_cards | {"moves": '{"placement": 9}', "file": "D:/a.gguf"})
    user.types("model", "qwen3-30b-a3b")
    user.types("gpu", "M4 Max 64 GB")
    expect(user.echo("gpu")).to_contain_text("64 GiB")
    for field in ("cpu", "ram", "os", "pcie"):
        expect(user[field]).to_be_hidden()
    best = sim.plan("qwen3-30b-a3b", sim.machine(gpu="M4 Max 64 GB"), "-c 8192")
    expect(user.command).to_have_text(best.command)


def test_reload_back_and_a_link_restore_the_screen_without_its_secret(user):
    addresses = []
    user.page.on("framenavigated", lambda frame: addresses.append(frame.url))
    user.opens("run", PC)
    user.page.get_by_text("My own command").click()
    pasted = (
        "llama-server.exe -m D:\\llm\\gpt-oss-20b-mxfp4.gguf --api-key SECRET `\n -c 8192\n -t 2"
    )
    user.types("flags", pasted)
    expect(user["model"]).to_have_value("gpt-oss-20b")
    expect(user.echo("flags").locator(".warning")).to_contain_text("ends")
    assert "D:\\llm\\gpt-oss-20b-mxfp4.gguf" in user.copies("Copy")
    first, link = user.screen(), user.copies("Copy link")
    assert "SECRET" not in str([first, link, addresses]) and "LLAMA_API_KEY" in link

    hostile = "<img src=x onerror=boom()>"
    user.types("cpu", hostile)
    expect(user.echo("cpu")).to_contain_text(hostile)
    expect(user["answer"]).to_have_class(STALE)
    user.page.reload()
    expect(user.echo("cpu")).to_contain_text(hostile)
    user.page.go_back()
    expect(user.verdict).to_have_text("It fits")
    user.waits()
    assert user.page.url == link
    assert user.screen()[1] == first[1] and user.screen()[0] == first[0]


def test_a_slow_answer_is_dimmed_cannot_be_copied_and_does_not_overwrite_a_newer_one(user, pc):
    user.opens("run")
    user["flags"].fill("-ngl 99 -ncmoe 36 -c 8192")
    expect(user["answer"]).to_have_class(STALE)
    late = user.is_kept_waiting("run", lambda: user.page.keyboard.press("Enter"))
    user.button("Copy").click()
    expect(user["toast"]).to_have_text("That answer is out of date")
    user.types("flags", "-ngl 99 -ncmoe 33 -c 8192")
    expect(user.speed).to_have_text(decode(pc, 33))
    late.fulfill(response=late.fetch())
    assert "-ncmoe 33" in user.copies("Copy")

    user["flags"].fill("-ngl 99 -ncmoe 34 -c 8192")
    slow = user.is_kept_waiting("run", lambda: user.page.keyboard.press("Enter"))
    user.button("Python").focus()
    slow.continue_()
    expect(user.speed).to_have_text(decode(pc, 34))
    expect(user.button("Python")).to_be_focused()


def test_a_key_stays_out_of_the_link_while_the_server_is_away(user):
    user.opens("run")
    user.page.route("**/api/form", lambda route: route.abort())
    user.types("flags", "--api-key SECRET")
    user.clicks("Tune it")
    user.button("Copy link").click()
    expect(user["toast"]).to_contain_text("There is no link")
    assert "SECRET" not in user.page.url


def test_a_slider_keeps_its_move_through_failures_and_is_one_step_back(user, pc):
    user.opens("tune")
    for _ in range(12):
        user["slider-placement"].press("ArrowLeft")
    expect(user.speed).to_have_text(decode(pc, 18))
    expect(user["slider-placement"]).to_be_focused()
    user.page.wait_for_function("() => document.getElementById('curve').data?.at(-1).x[0] == 18")
    user.page.go_back()
    expect(user.speed).to_have_text(decode(pc, 30))

    user.waits()
    user.next_request("tune", lambda route: route.fulfill(status=502, body="<html>"))
    user["slider-placement"].press("ArrowRight")
    expect(user["problem"]).to_contain_text("does not answer")
    expect(user["answer"]).to_have_class(STALE)
    user.clicks("Try again")
    expect(user.speed).to_have_text(decode(pc, 31))

    user.is_kept_waiting("tune", lambda: user["slider-placement"].press("ArrowRight"))
    user.clicks("Run a model")
    expect(user.speed).to_have_text(decode(pc, 32))


def test_a_copied_command_gives_the_pages_numbers_and_names_the_users_file(
    user, moesim, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    shards = write_shards(tmp_path, synthetic_model(), 2, tokens=90_000)
    user.opens("run", PC)
    with user.page.expect_request("**/api/header") as sent:
        user["model-file"].set_input_files(shards)
    assert len(sent.value.post_data) < 10_000 < shards[0].stat().st_size
    expect(user.command).to_contain_text(f"-m {shards[0].name}")
    pasted = ["--workload", "chat", "--command", user.copies("Copy")]
    machine = [word for name, part in PC.items() for word in (f"--{name}", part)]
    for words in ([*machine, *pasted], shlex.split(user.copies("moesim command"))[2:]):
        speed = moesim("predict", "--json", *words).json["decode"]["tok_s"]
        expect(user.speed).to_have_text(figure(speed))

    user.drops("cut.gguf", shards[0].read_bytes()[:5000])
    expect(user.echo("model")).to_contain_text("ends at byte 5,000")
    config = {"model_type": "llama", "hidden_size": 4096, "intermediate_size": 14336}
    config |= {"num_hidden_layers": 7, "num_attention_heads": 32, "vocab_size": 32000}
    user.drops("tiny-config.json", json.dumps(config).encode())
    expect(user.command).to_contain_text("<path to tiny:")


def test_a_dropped_trace_gives_a_slider_for_the_hot_share(user, tmp_path):
    np.savez_compressed(tmp_path / "a.npz", experts=np.tile([0, 1, 2, 127], (1200, 36, 1)))
    user.opens("run")
    user.drops("a.npz", (tmp_path / "a.npz").read_bytes())
    expect(user["below"]).to_contain_text("finds 100% of its experts")
    forgotten = {"error": "it is gone", "missing": "trace"}
    user.next_request("tune", lambda route: route.fulfill(json=forgotten))
    with user.page.expect_request("**/api/trace"):
        user.page.reload()
    user.waits()
    user["slider-hot"].press("Home")
    expect(user["below"]).to_contain_text("finds 0% of its experts")


def test_a_file_replaces_a_typed_speed_and_its_calibration_stays_with_its_machine(user, tmp_path):
    log = tmp_path / "a.log"
    log.write_text((DATA / "server.log").read_text(), "utf-16-le")
    user.opens("diagnose", OWN | {"tg": "30"})
    for _ in range(2):  # The same file is read again.
        user["log"].fill("")
        user["log-file"].set_input_files(log)
        expect(user["log"]).not_to_have_value("")
    expect(user.verdict).to_contain_text("RTX 4070")
    expect(user["tg"]).to_have_value("")
    user.page.reload()
    user.waits()
    user.clicks("Open this run, calibrated")
    expect(user["gpu"]).to_have_value("RTX 4070")
    user.button("Pin this to compare").click()
    user.types("gpu", "RTX 4090")
    expect(user.echo("calibration")).to_contain_text("Not in use")
    user.button("Pin this to compare").click()
    user.clicks("Compare")
    rows = user.page.locator("#answer tbody tr")
    expect(rows).to_have_text([re.compile("4070.*calibrated"), re.compile("4090(?!.*calibrated)")])


def test_a_price_in_euros_decides_what_to_buy(user):
    small = {"gpu": "RTX 3060", "ram": "32GB", "model": "qwen3-30b-a3b", "scope": "upgrades"}
    user.opens("buy", small | {"currency": "\u20ac", "budget": "100"})
    user.types("new-item", "3090", waits=False)
    user.types("price:3090", "1.200", waits=False)
    user.types("budget", "4.500")
    expect(user.echo("budget")).to_have_text("4,500 EUR")
    expect(user.verdict).to_contain_text(re.compile(r"RTX 3090 for \d,[24]00 EUR"))
    user.page.set_viewport_size({"width": 390, "height": 800})
    assert_nothing_is_cut(user)


def assert_nothing_is_cut(user):
    user.page.locator("main details").evaluate_all("folds => folds.forEach(f => f.open = true)")
    user.page.wait_for_function(
        "() => [...document.querySelectorAll('.chart')].every(chart =>"
        " !chart.offsetWidth || chart.layout?.width == chart.offsetWidth)"
    )
    too_wide = user.page.locator("html, .card, .scroll, .figures").evaluate_all(
        "parts => parts.filter(p => p.scrollWidth > p.clientWidth + 1).map(p => p.innerText)"
    )
    assert too_wide == []


def test_on_a_phone_the_answer_is_whole_and_in_sight_and_scrolling_moves_no_slider(user):
    user.page.set_viewport_size({"width": 390, "height": 700})
    pins = json.dumps([{"setup": OWN}] * 3)
    user.opens("compare", OWN | {"pins": pins, "tg": "9"})
    assert_nothing_is_cut(user)
    for view in ("Is it slow?", "Run a model", "Tune it"):
        user.page.get_by_text("Setup", exact=True).click()
        user.clicks(view)
        expect(user.verdict).to_be_in_viewport()
        assert_nothing_is_cut(user)

    user["slider-ram_mts"].scroll_into_view_if_needed()
    box, before = user["slider-ram_mts"].bounding_box(), user.page.evaluate("scrollY")
    finger = user.page.context.new_cdp_session(user.page)
    for kind, rise in (("Start", 0), *(("Move", 20 * n) for n in range(1, 6)), ("End", 100)):
        point = {"x": box["x"] + 0.9 * box["width"], "y": box["y"] + 10 + rise}
        finger.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": [point]})
    user.page.wait_for_function("before => scrollY < before", arg=before)
    expect(user["value-ram_mts"]).to_have_text("6,000")
    assert "moves" not in user.page.url
