import runpy
import shutil
import sys

import pytest

from tinygrad_rnn.demos.cli import main
from tinygrad_rnn.demos.exercises import handouts

FILES = dict(enumerate(handouts.FILES, start=1))
MARK = "wrong here"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    folder = tmp_path / "내 숙제"
    folder.mkdir()
    monkeypatch.chdir(folder)
    return folder


@pytest.fixture
def check(folder, capsys):
    """Check a text as an answer. Gives the exit status and all that was printed."""

    def check(text, encoding="utf-8"):
        (folder / "mine.py").write_text(text, encoding=encoding)
        status = main(["check", str(folder / "mine.py")])
        report = "".join(capsys.readouterr())
        assert "Traceback" not in report and "no picture" not in report
        return status, report

    return check


def edited(number, old, new):
    solution = handouts.solution(FILES[number])
    assert solution.count(old) == 1
    return solution.replace(old, new)


def test_there_are_seven():
    assert len(FILES) == 7


@pytest.mark.parametrize("number", FILES)
def test_each_solution_passes(number, check, folder):
    status, report = check(handouts.solution(FILES[number]))
    assert (status, report.split()[-1]) == (0, "Passed.")
    assert [path.name for path in folder.iterdir()] == ["mine.py"]


@pytest.mark.parametrize(
    ("number", "message"),
    [
        (1, "is not written yet"),
        (2, "softplus_rule is wrong"),
        (3, "needs self.W_h"),
        (4, "that softsign sends"),
        (5, "dhs[1] is wrong"),
        (6, "should give 2 loss(es)"),
        (7, "lies in its future"),
    ],
)
def test_each_starter_fails(number, message, check):
    starter = handouts.starter(FILES[number])
    assert not {"# answer", "# starter", "# end"} & {line.strip() for line in starter.splitlines()}
    status, report = check(starter)
    assert status == 1 and message in report


@pytest.mark.parametrize(
    ("number", "printed"),
    [
        (1, "h = 1.875 and dh/dw = 2.75."),
        (2, "[ 0.128 -0.096]"),
        (3, "my_cell.svg"),
        (4, "update 40: loss 0.00"),
        (5, "[0.125 0.25  0.5   1.   ]"),
        (6, "100 update(s)"),
        (7, "[0.  3.  4.5 6. ]"),
    ],
)
def test_each_solution_runs_on_its_own(number, printed, folder, capsys):
    runpy.run_path(str(FILES[number]), run_name="__main__")
    assert printed in capsys.readouterr().out


def test_the_planted_bug_hides_behind_a_falling_loss(capsys):
    exec(handouts.starter(FILES[4]), {"__name__": "__main__"})
    first, *_, last = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert last < first / 10


WRONG = [
    (1, "(other, -1.0)", "(other, 1.0)", "gradients", "finite differences"),
    (1, "1 - out * out", "1 - self.data**2", "gradients", ".tanh()` passes it on"),
    (1, "x.grad +=", "x.grad =", "gradients", "is used 2 times"),
    (1, "self.grad = 1.0", "pass", "gradients", "dy/dy = 1"),
    (1, "lambda value: value.born", "lambda value: -value.born", "history", "after its inputs"),
    (2, "g * np.exp(x - out)", "np.exp(x - out)", "softplus", "multiplies it by g"),
    (2, "g * np.exp(x - out)", "1.001 * g * np.exp(x - out)", "softplus", "is wrong"),
    (2, "g * b / out", "g * a / out", "hypot", "hypot_rule_b is wrong"),
    (2, "out * (g @ out)", "out * g * out", "normalise", "normalise_rule is wrong"),
    (3, "[h, x], axis", "[x, h], axis", "values", "with h before x"),
    (3, "[f * h, x]", "[h, x]", "values", "h_tilde is wrong"),
    (3, "(1 - f) * h + f *", "f * h + (1 - f) *", "values", ", h is wrong"),
    (3, 'candidate).named("h_tilde")', "candidate)", "values", '.named("h_tilde")'),
    (3, "return h, h", "return h_tilde, h", "values", "The output returned"),
    (3, "(1 - f) * h", "(1 - f) * h.data", "gradients", "The gradient of h0"),
    (4, "(1 - np.abs(out)) ** 2", "(1 + out) ** 2", "gradients", "This is softsign(0."),
    (4, "g * (1 - z)", "g", "gradients", "blend sends to input 2"),
    (4, "x / (1 + np.abs(x))", "x / (1 + x * x)", "values", "Change a derivative rule only"),
    (5, "dhs[t] +=", "dhs[t] =", "the states' gradients", "own loss L_1 and from step 2"),
    (5, "W_hh.T", "W_hh", "the states' gradients", "dhs[0] is wrong"),
    (5, "outer(hs[t - 1]", "outer(hs[t]", "the weights' gradients", "multiplies h_{t-1}"),
    (5, "db += da", "db = da", "the weights' gradients", "shares add up"),
    (6, "h = tr.detach(h)", "tr.detach(h)", "gradients", "flows on into chunk 1"),
    (6, "h = tr.detach(h)", "h = None", "chunks and values", "carry the state"),
    (6, "h = tr.detach(h)", "h = tr.stop_gradient(h)", "memory", "memory grows"),
    (6, "unroll(cell, xs[chunk]", "unroll(lambda x, h: cell(x, h.detach()), xs[chunk]",
     "gradients", "never inside one"),
    (7, "dtype=bool) & real", "dtype=bool).T & real", "the future", "in its future"),
    (7, "& real", "& real[:, None]", "padding", "Rows are queries"),
    (7, " & real", "", "padding", "which is padding"),
    (7, "scores, -np.inf", "scores, 0", "the future", "must be exactly 0"),
    (7, "tr.softmax(masked)", "tr.softmax(scores) * allowed", "the future", "before the softmax"),
    (7, "tr.where(blind, 0, tr.softmax(masked))",
     "tr.softmax(tr.where(allowed, scores, -np.inf))", "a query with nothing to see", "NaN"),
    (7, "blind, scores,", "blind, scores.data,", "gradients", "The gradient of q"),
]  # fmt: skip


@pytest.mark.parametrize(("number", "old", "new", "part", "hint"), WRONG)
def test_a_plausible_mistake_gets_a_hint_and_a_picture(number, old, new, part, hint, check, folder):
    status, report = check(edited(number, old, new))
    assert status == 1
    assert f"FAIL  {part}" in report and hint in report
    assert MARK in (folder / "mine.fault.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("number", "old", "new"),
    [
        (2, "np.exp(x - out)", "tr.sigmoid(x)"),
        (6, "h = tr.detach(h)", "h = Tensor(h.data)"),
        (7, "allowed | blind, scores, -np.inf", "allowed, scores, -1e9"),
    ],
)
def test_other_right_answers_pass(number, old, new, check):
    assert check(edited(number, old, new))[0] == 0


def test_the_input_is_shrunk_and_the_node_at_fault_is_marked(check, monkeypatch):
    from tinygrad_rnn import viz

    marked, draw = [], viz.draw
    monkeypatch.setattr(viz, "draw", lambda *a, mark: marked.extend(mark) or draw(*a, mark=mark))
    report = check(edited(1, "x.grad +=", "x.grad ="))[1]
    assert "found:\n  a  = Value(0.0)\n  y  = a + a\n\n" in report
    check(handouts.starter(FILES[4]))
    assert [marked[0].name, marked[1].op.name] == ["a", "softsign"]


def test_recursion_is_named(check):
    recursive = """
        def visit(value):
            if value not in seen:
                seen.add(value)
                for x, _ in value.inputs:
                    visit(x)
                order.append(value)
        seen, order = set(), []
        visit(self)
        return order
    """
    report = check(edited(1, "found, todo = {self}, [self]", recursive.strip()))[1]
    assert "ok    gradients" in report and "recursion limit" in report


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ("return g * (1 -", "SyntaxError"),
        ("return g * sigmoid(x)", "NameError: name 'sigmoid'"),
        ("g *= 2", "read-only"),
        ("raise SystemExit(0)", "SystemExit"),
    ],
)
def test_an_exception_is_shown_with_the_students_line(mistake, message, check):
    text = edited(2, "return g * np.exp(x - out)", mistake)
    line = text[: text.rindex(f"    {mistake}  #")].count("\n") + 1
    status, report = check(text)
    assert status == 1 and message in report
    assert f'mine.py", line {line}' in report and mistake in report


@pytest.mark.parametrize(
    ("number", "old", "new", "message"),
    [
        (2, "return g * np.exp(x - out)", "pass", "but is None"),
        (2, "g * np.exp(x - out)", "np.sum(g * np.exp(x - out))", "should have shape (1,)"),
        (2, "import numpy", "import nunpy", "the file does not run"),
        (3, "return h, h", "return h", "should be 2 Tensor(s)"),
        (5, "def bptt", "def my_bptt", "has no `bptt`"),
    ],
)
def test_a_malformed_answer_is_explained(number, old, new, message, check):
    status, report = check(edited(number, old, new))
    assert status == 1 and message in report


def test_an_answer_that_fails_only_once_still_fails(check):
    text = edited(2, "np.exp(x - out)", "np.exp(x - out) + next(slips, 0)")
    status, report = check(text + "slips = iter([1])\n")
    assert status == 1 and "failed once and passed once" in report


def test_a_students_prints_appear_once(check):
    report = check(edited(2, "return g * np.exp(x - out)", "print('g is', g); return g"))[1]
    assert report.count("g is") == 1


def test_a_picture_of_an_earlier_answer_is_removed(check, folder):
    check(handouts.starter(FILES[2]))
    assert (folder / "mine.fault.svg").exists()
    as_notepad_saves_it = handouts.solution(FILES[2]).replace("\n", "\r\n")
    assert check(as_notepad_saves_it, encoding="utf-8-sig")[0] == 0
    assert not (folder / "mine.fault.svg").exists()


def test_each_answer_imports_its_own_neighbours(folder, capsys):
    for student, slope in [("a", "np.exp(x - out)"), ("b", "1")]:
        (folder / student).mkdir()
        texts = {
            "answer2.py": edited(2, "np.exp(x - out)", "__import__('slopes').slope(out, x)"),
            "slopes.py": f"import numpy as np\nslope = lambda out, x: {slope}\n",
        }
        for name, text in texts.items():
            (folder / student / name).write_text(text, encoding="utf-8")
    assert main(["check", "a", "b"]) == 1
    assert "1 of 2 answers pass" in capsys.readouterr().out


def test_writing_the_starters_keeps_a_students_work(folder):
    assert main(["exercises", str(folder)]) == 0
    assert sorted(path.name for path in folder.iterdir()) == [f.name for f in FILES.values()]
    (folder / FILES[1].name).write_text("my work", encoding="utf-8")
    (folder / FILES[2].name).unlink()
    assert main(["exercises", str(folder), "--solutions"]) == 0
    assert (folder / FILES[1].name).read_text(encoding="utf-8") == "my work"
    assert (folder / FILES[2].name).read_text(encoding="utf-8") == handouts.starter(FILES[2])
    solution = (folder / "solutions" / FILES[2].name).read_text(encoding="utf-8")
    assert solution == handouts.solution(FILES[2])


def test_a_file_that_is_no_answer_is_not_run(check):
    status, report = check("print('it ran')")
    assert status == 1 and "EXERCISE" in report and "it ran" not in report


@pytest.mark.parametrize(
    "arguments", [["check", "missing.py"], ["check", "."], ["exercises", "a file/inside"]]
)
def test_a_wrong_path_is_one_line(arguments, folder, capsys):
    (folder / "a file").touch()
    assert main(arguments) == 1
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_without_hypothesis_the_extra_is_named(folder, monkeypatch, capsys):
    shutil.copy(FILES[2], folder)
    monkeypatch.setitem(sys.modules, "hypothesis", None)
    assert main(["exercises", "starters"]) == 0
    assert main(["check", FILES[2].name]) == 1
    assert 'pip install ".[exercises]"' in capsys.readouterr().err
