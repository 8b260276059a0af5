"""The player in Chromium. Every test also requires no console error and no request."""

import io
import re

import numpy as np
import pytest
from graph_gallery import GRAPHS
from PIL import Image

import tinygrad_rnn as tr
from tinygrad_rnn import viz
from tinygrad_rnn.core.walk import ancestors

PROJECTOR, NOTEBOOK = {"width": 1280, "height": 720}, {"width": 800, "height": 660}


@pytest.fixture(scope="module")
def tab(browser):
    """One for all the tests, since opening it takes longer than most of them do."""
    with browser.new_page() as tab:
        tab.errors, tab.addresses = [], []
        tab.on("console", lambda note: note.type == "error" and tab.errors.append(note.text))
        tab.on("pageerror", lambda error: tab.errors.append(str(error)))
        tab.on("request", lambda request: tab.addresses.append(request.url))
        yield tab


@pytest.fixture
def page(tab):
    tab.errors, tab.addresses = [], []
    tab.set_viewport_size(PROJECTOR)
    tab.emulate_media(reduced_motion="reduce")
    yield tab
    assert tab.errors == []
    assert [url for url in tab.addresses if not url.startswith("data:")] == [tab.url]


@pytest.fixture
def play(page, tmp_path):
    def play(y, **options):
        player = viz.animate(y, **options)
        page.goto(player.save(tmp_path / "player.html").as_uri())
        page.wait_for_selector("body:not([inert])")
        return player

    return play


def position(page):
    return int(page.input_value("#scrubber"))


def go_to(page, player, stage, name):
    slides = player.story.slides
    at = next(i for i, b in enumerate(slides) if b.stage == stage and b.boxes[0].name == name)
    page.fill("#scrubber", str(at))


def box(page, player, name):
    scene = player.figure.scene
    found = next(b for b in [*scene.boxes, *(r.box for r in scene.rails)] if b.name == name)
    return page.locator(f"#unrolled [data-id={found.id}]")


def numbers(locator):
    texts = locator.all_text_contents()
    return [float(text.split()[-1].replace("−", "-")) for text in texts]


def shown(page, section):
    return numbers(page.locator("#panel section", has_text=section).locator(".summary"))


def test_buttons_keys_tabs_and_scrubber_all_move_through_the_same_slides(page, play):
    last = len(play(GRAPHS["recurrence"]()).story.slides) - 1
    assert page.is_visible("#folded svg") and page.is_hidden("#unrolled svg")
    page.click("#next")
    assert page.is_hidden("#folded svg") and page.is_visible("#unrolled svg")
    moves = [("ArrowRight", 2), ("PageDown", 3), ("PageUp", 2), ("End", last), ("ArrowRight", last)]
    for key, expected in [*moves, ("ArrowLeft", last - 1), ("Home", 0), ("ArrowLeft", 0)]:
        page.keyboard.press(key)
        assert position(page) == expected
    page.get_by_role("button", name="Backward").click()
    assert (position(page), page.inner_text("h2")) == (5, "h₃ = w·h₂ + 1")
    page.click("#back")
    assert page.get_attribute("body", "data-stage") == "forward"
    page.fill("#scrubber", str(last))
    assert page.inner_text("#position") == f"{last + 1} / {last + 1}"


@pytest.fixture
def own_clock(page):
    page.clock.install(time=0)
    yield
    page.clock.resume()


def test_play_pause_and_speed(page, play, own_clock):
    last = len(play(GRAPHS["rnn"]()).story.slides) - 1
    page.clock.pause_at(1e6)

    def slides_played(milliseconds):
        page.keyboard.press("Home")
        page.click("#play")
        page.clock.run_for(milliseconds)
        return position(page)

    slow = slides_played(4000)
    assert page.inner_text("#play") == "Pause"
    page.keyboard.press(" ")
    page.clock.run_for(60_000)
    assert (position(page), page.inner_text("#play")) == (slow, "Play")
    page.keyboard.press("]")
    assert page.input_value("#speed") == "2"
    assert 1 < slow < slides_played(4000) < last
    page.select_option("#speed", "8")
    assert (slides_played(60_000), page.inner_text("#play")) == (last, "Play")


def test_values_and_gradients_appear_in_their_turn_and_go_again(page, play):
    player = play(GRAPHS["recurrence"]())
    value, gradient = (box(page, player, "h₂").locator(part) for part in (".value", ".gradient"))
    turns = [("forward", "h₁"), ("forward", "h₂"), ("backward", "h₃"), ("backward", "h₂")]
    seen = []
    for turn in [*turns, turns[0]]:
        go_to(page, player, *turn)
        seen.append(value.is_visible() + gradient.is_visible())
    assert seen == [0, 1, 1, 2, 0]


def test_a_scalar_loop_shows_the_chain_rule_and_a_growing_sum(page, play):
    player = play(GRAPHS["recurrence"]())
    sums = []
    for name in ("h₃", "h₂", "h₁", "h₂"):
        go_to(page, player, "backward", name)
        sums += numbers(box(page, player, "w").locator(".gradient"))
    assert sums == [1.75, 2.5, 2.75, 2.5]
    assert shown(page, "Incoming gradient") == [0.5]
    assert shown(page, "Local rule") == [0.5, 0.5, 0.25]
    assert shown(page, "Shared weights") == [1.75, 0.75, 2.5]


@pytest.mark.parametrize("name", ["rnn", "plain_loop"])
def test_two_gradients_meet_at_a_state_with_the_numbers_of_tr_grad(page, play, name):
    L = GRAPHS[name]()
    player = play(L)
    boxes = {box.name: box.tensor for box in player.figure.scene.boxes}
    own, total = (tr.grad(loss, [boxes["h₂"]])[0].data for loss in (boxes["L₂"], L))
    go_to(page, player, "backward", "h₂")
    assert "Two gradients meet at h₂" in page.inner_text("#panel")
    expected = [np.linalg.norm(g) for g in (own, total - own, total)]
    assert shown(page, "Incoming gradient") == pytest.approx(expected, rel=6e-3)

    W_hh = next(node for node in ancestors(L) if node.name == "W_hh")
    page.keyboard.press("End")
    row = page.locator(".row", has_text="∂L/∂Whh").locator(".summary")
    parts = [*tr.gradient_by_step(L, W_hh), tr.grad(L, [W_hh])[0].data]
    assert numbers(row) == pytest.approx([np.linalg.norm(part) for part in parts], rel=6e-3)


def test_a_click_shows_the_value_and_the_gradient_entry_by_entry(page, play):
    L = GRAPHS["rnn"]()
    player, h = play(L), tr.history(L, "h")[1]
    page.keyboard.press("End")
    box(page, player, "h₂").click()
    for section, expected in (("Value", h.data), ("Gradient", tr.grad(L, [h])[0].data)):
        cells = page.locator("#panel section", has_text=section).locator("td")
        assert numbers(cells) == pytest.approx(expected, rel=6e-3)
    page.keyboard.press("Escape")
    assert page.inner_text("h2") == "Every gradient is known"


def test_one_entry_of_a_large_matrix_is_neither_lost_nor_misplaced(page, play):
    W = tr.Tensor(np.ones((101, 40)), True, name="W")
    player = play((W[51, 30] * -7).named("L"))
    page.keyboard.press("End")
    on_screen = Image.open(io.BytesIO(page.locator("#panel canvas").screenshot()))
    assert np.asarray(on_screen.convert("RGB")).min() < 100

    box(page, player, "W").click()
    section = page.locator("#panel section", has_text="Gradient")
    size = section.locator("canvas").bounding_box()
    at = {"x": size["width"] * 30.5 / 40, "y": size["height"] * 51.5 / 101}
    section.locator("canvas").hover(position=at)
    assert section.locator(".reading").inner_text() == "[51, 30] ≈ −7"


def test_pan_zoom_and_fit(page, play):
    play(GRAPHS["rnn"]())
    page.keyboard.press("End")
    picture = page.locator("#unrolled svg")
    start = picture.bounding_box()
    page.click("#zoom-in")
    zoomed = picture.bounding_box()
    assert zoomed["width"] > 1.2 * start["width"]
    page.mouse.move(400, 300)
    page.mouse.down()
    page.mouse.move(340, 330)
    page.mouse.up()
    dragged = picture.bounding_box()
    assert [dragged[k] - zoomed[k] for k in "xy"] == pytest.approx([-60, 30], abs=1)
    assert page.inner_text("h2") == "Every gradient is known"  # a drag is not a click
    page.mouse.wheel(0, 100)
    page.wait_for_function(
        "w => document.querySelector('#unrolled svg').getBoundingClientRect().width < w",
        arg=zoomed["width"] - 1,
    )
    page.click("#fit")
    assert picture.bounding_box() == pytest.approx(start, abs=1)


@pytest.mark.parametrize(("name", "window"), [("lstm", PROJECTOR), ("stacked", NOTEBOOK)])
def test_the_active_box_is_always_in_sight_and_the_panel_never_overflows(page, play, name, window):
    page.set_viewport_size(window)
    play(GRAPHS[name]())
    faults = page.evaluate(
        """() => {
          const $ = (selector) => document.querySelector(selector), faults = [];
          for (let slide = 1; slide <= $("#scrubber").max; slide++) {
            $("#next").click();
            const box = $(".box.active:not(.weight)")?.getBoundingClientRect();
            const room = $("#stage").getBoundingClientRect();
            const outside = box && (box.left < room.left || box.right > room.right
              || box.top < room.top || box.bottom > room.bottom);
            if (outside || $("#panel").scrollWidth > $("#panel").clientWidth) faults.push(slide);
          }
          return faults;
        }"""
    )
    assert faults == [] and page.get_attribute("body", "data-stage") == "done"


def test_the_steps_slide_out_of_the_folded_cell(page, play):
    page.emulate_media(reduced_motion="no-preference")
    play(GRAPHS["rnn"]())
    spreads = page.evaluate(
        """() => {
          document.getElementById("next").click();
          return [0, 1e4].map((time) => {
            for (const animation of document.getAnimations()) animation.currentTime = time;
            const frames = [...document.querySelectorAll("#unrolled .frame")];
            const lefts = frames.map((frame) => frame.getBoundingClientRect().left);
            return Math.max(...lefts) - Math.min(...lefts);
          });
        }"""
    )
    assert spreads[0] < 5 and spreads[1] > 400


def test_nan_and_infinity_are_shown(page, play):
    x = tr.Tensor([0.0, -1.0, 1.0, 4.0], True, name="x")
    with np.errstate(all="ignore"):
        player = play(tr.log(x).named("y").sum())
    page.keyboard.press("End")
    box(page, player, "y").click()
    assert page.locator("td").all_inner_texts()[:4] == ["−∞", "NaN", "0", "1.39"]


def test_names_are_shown_as_typed(page, play):
    names = [
        "</script>",
        "<img src=x>",
        "<!--",
        "{a|b}",
        "h[:,0]",
        'a\\"b',
        "$data &amp;",
        "은닉 상태",
    ]
    y = tr.Tensor(0.5, True, name=names[0])
    for name in names[1:]:
        y = tr.sin(y).named(name)
    title = "</title></script>$script"
    player = play(y, title=title)
    assert page.title() == page.inner_text("h1") == title
    for name in names:
        go_to(page, player, "backward", name)
        assert re.fullmatch(re.escape(name) + "( = .*)?", page.inner_text("h2"))
        assert name in box(page, player, name).locator("text").first.text_content()
