"""The report in a real browser."""

import shutil

import numpy as np
import pytest

import backend_core as bc
from backend_core import report

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (path := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("chromium is not on the path")
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]
        yield playwright.chromium.launch(executable_path=path, args=flags)


@pytest.fixture
def show(browser, tmp_path):
    """Opens a report. It must raise no error, and ask for no other file."""
    page = browser.new_page(viewport={"width": 1280, "height": 760}, offline=True)
    page.set_default_timeout(120_000)
    path, problems = tmp_path / "report.html", []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda message: problems.append(message.text))
    page.on("request", lambda r: r.url == path.as_uri() or problems.append(r.url))

    def opened(*arguments, **keywords):
        path.write_text(report.html(*arguments, **keywords), encoding="utf-8")
        page.goto(path.as_uri())
        return page

    yield opened
    page.close()
    assert not problems


def names(page):
    return page.locator("#layers tbody tr:visible .name").all_text_contents()


def in_view(page, selector):
    box, frame = (page.locator(s).bounding_box() for s in (selector, "#viewport"))
    return all(
        0 <= box[a] - frame[a] <= frame[n] - box[n] for a, n in (("x", "width"), ("y", "height"))
    )


def test_layers_are_coloured_by_backend_and_tell_their_refusals(show, optimized, net):
    page = show(optimized(net), title="Gated", facts={"seed": 7})
    strokes = page.locator(".box .face").evaluate_all(
        "all => all.map(e => getComputedStyle(e).stroke)"
    )
    # The input, the chosen layer, the device and ref in turn, and the output.
    assert [strokes.index(stroke) for stroke in strokes] == [0, 1, 2, 3, 2, 3, 2, 3, 0]
    assert page.locator(".arrow.crossing").count() == 5
    assert page.text_content("#peak") == "128 B"
    page.locator(".box", has_text="cos").click()
    assert "device no Unary" in page.text_content("#details")
    page.click("text=Placement")
    assert "Unary \N{MULTIPLICATION SIGN} 2" in page.inner_text("#placement")
    assert "seed\t7" in page.inner_text("#placement")


def test_times_and_errors_sort_and_the_fault_is_shown_first(show, optimized, net):
    times, errors = {"dense": 2e-5, "cos": 0.003}, {"sin": 1e-7, "gate": np.nan, "tanh": 0.5}
    page = show(optimized(net), times=times, errors=errors, faults=["gate"])
    assert page.text_content("#details h2") == "gate"
    assert page.text_content("#total") == "3.02 ms"
    page.click("th >> text=time")
    assert names(page)[:2] == ["cos", "dense"]
    page.click("th >> text=error")
    assert names(page)[:3] == ["gate", "tanh", "sin"]
    page.click("#memory")
    assert page.text_content("#details h2") == "cos"


def test_names_stay_text(show, optimized, oddly_named, odd_name):
    page = show(optimized(oddly_named), title=odd_name, facts={odd_name: odd_name})
    shown = odd_name[:-2] + "\\n\\udc80"
    assert page.text_content("h1") == names(page)[1] == shown
    assert page.locator("img").count() == 0
    assert page.evaluate("window.ran") is None
    page.click("text=Placement")
    page.click("summary")
    page.click("[data-layer]")
    assert page.text_content("#details h2") == shown


def test_a_layer_can_be_found_among_a_thousand(show, optimized, capfd):
    random, net = np.random.default_rng(0), bc.Network()
    tensors = [net.input("x", (4,))]
    for index in range(1050):
        back = len(tensors) if index % 20 == 0 else min(random.integers(1, 30), len(tensors))
        y, name = tensors[-1], f"block{index // 10}/layer{index}"
        skip = tensors[-back]
        tensors.append(
            net.add(y, skip, name=name) if index % 2 == 0 else net.unary(y, "sin", name=name)
        )
    net.output("y", tensors[-1])
    page = show(optimized(net))
    assert page.locator(".box").count() == 1052
    assert page.locator(".arrow").count() > 1500
    page.fill("#search", "layer987")
    assert names(page) == ["block98/layer987"]
    assert in_view(page, ".box.chosen")
    page.click("#zoom-out")
    assert in_view(page, ".box.chosen")
    assert capfd.readouterr().err == ""
