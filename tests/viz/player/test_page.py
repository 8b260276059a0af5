"""The player in Chromium. Every test also requires no console error and no request."""

import base64
import io
import re
import runpy
import zlib
from pathlib import Path

import numpy as np
import pytest
from graph_gallery import GRAPHS, char_loss
from PIL import Image

import tinygrad_rnn as tr
from tinygrad_rnn import nn, viz
from tinygrad_rnn.core.walk import ancestors
from tinygrad_rnn.demos.report.page import Page
from tinygrad_rnn.viz.scene import style

PROJECTOR, NOTEBOOK = {"width": 1280, "height": 720}, {"width": 800, "height": 540}
WALK = Path(__file__).with_name("walk.js").read_text(encoding="utf-8")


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
    assert {url for url in tab.addresses if not url.startswith("data:")} == {tab.url}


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


@pytest.mark.parametrize(("name", "own_loss"), [("rnn", "L₂"), ("plain_loop", "ℓ₂")])
def test_two_gradients_meet_at_a_state_with_the_numbers_of_tr_grad(page, play, name, own_loss):
    L = GRAPHS[name]()
    player = play(L)
    boxes = {box.name: box.tensor for box in player.figure.scene.boxes}
    own, total = (tr.grad(loss, [boxes["h₂"]])[0].data for loss in (boxes[own_loss], L))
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
    assert page.inner_text("#reading") == "[51, 30] ≈ −7"

    page.mouse.move(0, 0)
    section.locator("canvas").focus()
    for key in ("ArrowDown", "ArrowRight", "ArrowLeft"):
        page.keyboard.press(key)
    assert page.inner_text("#reading") == "[52, 30] ≈ 0"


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


def wide_cell():
    """Long formulas, and a matrix for a state."""
    rng = np.random.default_rng(0)
    W_q, W_k, W_v = (tr.Tensor(rng.normal(size=(3, 4)), True, name=f"W_{c}") for c in "qkv")
    S, L = np.zeros((4, 4)), 0
    for x in tr.steps(rng.normal(size=(3, 3))):
        q, k, v = (x @ W_q).named("q"), (x @ W_k).named("k"), (x @ W_v).named("v")
        S = (S - tr.sigmoid(k @ q) * (S @ k - v)[:, None] * k / tr.sqrt((k * k).sum())).named("S")
        L = L + (tr.tanh(S @ q) / tr.maximum(abs(k @ q), 1)).named("y").sum()
    return L


LECTURES = {name: GRAPHS[name] for name in ("recurrence", "gru", "seq2seq_dot", "long_lstm")}
LECTURES |= {"20 steps": lambda: char_loss(nn.RNNCell, 20), "wide cell": wide_cell}


@pytest.mark.parametrize(
    ("make", "window", "least"),
    [*((make, PROJECTOR, 16) for make in LECTURES.values()), (GRAPHS["stacked"], NOTEBOOK, 12)],
    ids=[*LECTURES, "notebook"],
)
def test_page_down_shows_all_of_every_slide_whole_and_large(page, play, make, window, least):
    page.set_viewport_size(window)
    story = play(make()).story
    seen = page.evaluate(WALK, least)["slides"]
    for slide, found in zip(story.slides, seen, strict=True):
        assert found["faults"] == [], slide.title
        assert found["terms"] == sum(len(r.terms) for rows in slide.sections.values() for r in rows)
        if slide.stage == "backward":
            assert {part.id for part in (*slide.sums, *slide.taps)} <= set(found["rails"])


def test_weights_that_stand_in_the_graph_are_followed_like_any_box(page, play):
    assert any(b.kind == "weight" for b in play(GRAPHS["mlp"](), view="ops").figure.scene.boxes)
    assert not any(slide["faults"] for slide in page.evaluate(WALK, 16)["slides"])


def test_a_sum_that_runs_over_a_page_says_whose_it_is(page, play):
    w, h = tr.Tensor(0.9, True, name="w"), tr.Tensor(1.0)
    for _ in tr.steps(range(60)):
        h = (w * h).named("h")
    play(h.named("L"), view="cells")
    page.keyboard.press("End")
    page.keyboard.press("PageDown")
    assert re.fullmatch("∂L.*/∂w, continued", page.inner_text("#where"))


def test_page_up_retraces_the_pages(page, play):
    play(GRAPHS["lstm"]())
    places = page.evaluate(WALK, 16)["places"]
    assert "page 2" in " ".join(places[-12:])
    for place in places[:-13:-1]:
        assert f"{position(page)} {page.text_content('#page')}" == place
        page.keyboard.press("PageUp")


def test_keys_do_what_the_mouse_does(page, play):
    player = play(GRAPHS["recurrence"]())
    for key, expected in (("ArrowDown", 1), ("ArrowDown", 2), ("ArrowUp", 1)):
        page.keyboard.press(key)
        assert position(page) == expected
    page.focus("#next")
    page.keyboard.press(" ")
    assert (position(page), page.inner_text("#play")) == (2, "Play")

    go_to(page, player, "backward", "h₂")
    start = page.locator("#unrolled svg").bounding_box()
    page.keyboard.press("Shift+ArrowRight")
    page.keyboard.press("Shift+ArrowUp")
    moved = page.locator("#unrolled svg").bounding_box()
    assert moved["x"] < start["x"] and moved["y"] > start["y"]

    titles = {"i": "h₂", "a": "From h₂ back to h₁", "w": "w", "d": "w, t = 2", "?": "Keys"}
    for key, title in (titles | {"Escape": "h₂ = w·h₁ + 1"}).items():
        page.keyboard.press(key)
        assert page.inner_text("h2") == title
    dots = []
    for key in ("d", "d", "d", "Shift+D"):
        page.keyboard.press(key)
        dots += shown(page, "Share")
    assert dots[0] == 0.75 and sorted(dots[:3]) == [0.25, 0.75, 1.75]
    assert dots[3] == dots[1]


def test_a_click_on_the_folded_cell_opens_it_at_that_box(page, play):
    play(GRAPHS["rnn"]())
    page.locator("#folded .box", has_text="tanh").click()
    assert (position(page), page.inner_text("h2")) == (1, "h₁")


def test_a_reload_keeps_the_slide_and_its_page(page, play):
    play(GRAPHS["lstm"]())
    page.keyboard.press("End")
    page.keyboard.press("PageDown")
    before = position(page), page.inner_text("#page")
    page.reload()
    page.wait_for_selector("body:not([inert])")
    assert (position(page), page.inner_text("#page")) == before and "page 2" in before[1]


@pytest.mark.parametrize("host", ["lesson", "notebook", "sandbox"])
def test_each_player_in_a_page_keeps_its_own_place(page, tmp_path, host):
    player, lesson = viz.animate(GRAPHS["recurrence"]()), Page(tmp_path, "Twins", "")
    lesson.player(player)
    lesson.player(player)
    path = lesson.save()
    if host != "lesson":
        frame = player._repr_html_()
        if host == "sandbox":  # which has no storage
            frame = frame.replace("<iframe", '<iframe sandbox="allow-scripts"', 1)
        path.write_text("<!doctype html><meta charset=utf-8>" + frame * 2, encoding="utf-8")
    page.goto(path.as_uri())
    assert page.locator("iframe").first.bounding_box()["height"] <= 0.9 * PROJECTOR["height"]
    frames = [page.locator("iframe").nth(i).content_frame for i in range(2)]

    def places():
        for i, frame in enumerate(frames):
            page.locator("iframe").nth(i).scroll_into_view_if_needed()
            frame.locator("body:not([inert])").wait_for()
        return [frame.locator("#scrubber").input_value() for frame in frames]

    assert places() == ["0", "0"]
    for frame, place in zip(frames, "37", strict=True):
        frame.locator("#scrubber").fill(place)
    assert places() == ["3", "7"]
    page.reload()
    assert places() == (["0", "0"] if host == "sandbox" else ["3", "7"])


@pytest.mark.parametrize(
    "forbidden", ["Storage.prototype.setItem", "History.prototype.replaceState"]
)
def test_the_place_is_kept_where_storage_or_history_is_forbidden(browser, tmp_path, forbidden):
    with browser.new_page() as page:
        page.add_init_script(f"{forbidden} = () => {{ throw new DOMException('Forbidden'); }}")
        page.goto(viz.animate(GRAPHS["recurrence"]()).save(tmp_path / "player.html").as_uri())
        page.get_by_role("button", name="Backward").click()
        page.reload()
        page.wait_for_selector("body:not([inert])")
        assert position(page) == 5


def test_on_a_phone(browser, tmp_path):
    W = tr.Tensor(np.arange(80.0).reshape(8, 10), True, name="W")
    path = viz.animate((W * W).named("y").sum()).save(tmp_path / "player.html")
    options = {"is_mobile": True, "has_touch": True, "reduced_motion": "reduce"}
    with browser.new_page(viewport={"width": 390, "height": 760}, **options) as page:
        page.goto(path.as_uri())
        page.get_by_role("button", name="Result").tap()
        for control in page.locator(":is(button, select, input):visible").all():
            at = control.bounding_box()
            assert min(at["width"], at["height"]) >= 44
            assert at["x"] + at["width"] <= 390 and at["y"] + at["height"] <= 760

        size = page.locator("canvas").bounding_box()
        page.locator("canvas").tap(position={"x": size["width"] * 0.35, "y": size["height"] * 0.3})
        assert page.inner_text("#reading") == "[2, 3] ≈ 46" and page.is_visible("#reading")

        before = page.locator("#unrolled svg").bounding_box()
        screen = page.context.new_cdp_session(page)
        for kind, reach in (("touchStart", 30), *(("touchMove", r) for r in (40, 50, 60))):
            fingers = [{"x": 195 + side * reach, "y": 220, "id": side + 1} for side in (-1, 1)]
            screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": fingers})
        screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        after = page.locator("#unrolled svg").bounding_box()
        assert after["width"] == pytest.approx(2 * before["width"], rel=0.05)
        assert page.evaluate("visualViewport.scale") == 1


def test_a_box_takes_the_alarm_colour_only_with_its_own_nan(page, play):
    w, h = tr.Tensor(0.5, True, name="w"), tr.Tensor(1.0, name="h")
    for x in tr.steps([1.0, 1.0, np.nan]):
        h = tr.tanh(w * h + x).named("h")
    player = play(h)
    alarm = "rgb({}, {}, {})".format(*bytes.fromhex(style.ALARM[1:]))

    def alarmed(*turn):
        go_to(page, player, *turn)
        shapes = {name: box(page, player, name).locator("path") for name in ("h₁", "h₂", "h₃", "w")}
        fill = "shape => getComputedStyle(shape).fill"
        return [name for name, shape in shapes.items() if shape.evaluate(fill) == alarm]

    assert alarmed("forward", "h₂") == []
    assert alarmed("forward", "h₃") == ["h₃"]
    assert alarmed("backward", "h₂") == ["h₂", "h₃", "w"]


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


def test_the_panel_shows_the_users_line_as_text_and_without_its_folder(page, play, tmp_path):
    line = 'y = tr.tanh(x).named("y")  # <b>bold</b> & </script>'
    source = f"import tinygrad_rnn as tr\nx = tr.Tensor(0.5, True)\n{line}\n"
    (script := tmp_path / "private" / "cell.py").parent.mkdir()
    script.write_text(source, encoding="utf-8")
    player = play(runpy.run_path(str(script))["y"])
    go_to(page, player, "forward", "y")
    assert page.inner_text(".line") == f"cell.py:3 {line}"
    assert b"private" not in zlib.decompress(base64.b64decode(page.text_content("#data")))

    exec(source, names := {})
    go_to(page, play(names["y"]), "backward", "y")
    assert page.inner_text(".line").strip() == "<string>:3"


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

    def chain(*names):  # a loop would give each name its step
        return (tr.sin(chain(*names[:-1])) if names[1:] else tr.Tensor(0.5, True)).named(names[-1])

    y = chain(*names)
    title = "</title></script>$script"
    player = play(y, title=title)
    assert page.title() == page.inner_text("h1") == title
    for name in names:
        go_to(page, player, "backward", name)
        assert re.fullmatch(re.escape(name) + "( = .*)?", page.inner_text("h2"))
        assert name in box(page, player, name).locator("text").first.text_content()


def test_the_folded_slide_hides_rails_but_keeps_what_is_computed_from_weights(page, play):
    w, h = nn.Parameter(np.ones(2)), np.ones(2)
    for x in np.ones((3, 2)):
        decay = tr.exp(-w)
        h = tr.tanh(decay * h + x) * decay
    play(h.sum())
    assert page.locator("#folded .box.weight", has_text="exp").is_visible()
    assert page.locator('#folded [data-id^="weight"]').is_hidden()
