import math
import signal

import numpy as np
import pytest

import tinygrad_rnn as tr
from tinygrad_rnn import models, nn, optim
from tinygrad_rnn.demos import kit
from tinygrad_rnn.demos.training import learner, trainer
from tinygrad_rnn.demos.training.checkpoints import Checkpoints

RECIPE = kit.Recipe(lr=3e-3)


def start(out, resume=False, **options):
    checkpoints = Checkpoints(out, "test", {}, {})
    if resume:
        checkpoints.adopt()
    page = kit.Page(out, "", "")
    return kit.Training(page, fuse=False, checkpoints=checkpoints, **options)


def fit(run, at_update=lambda number: None, name=None, most=None, **stopping):
    """Training with all that a checkpoint must hold: dropout, a carried state and an average."""
    model = models.LanguageModel(nn.LSTMCell, 4, 5, 3, dropout=0.2, rng=0)

    def loss(update):
        at_update(update.number)
        ids = (update.rng.integers(4, size=(2, 1)) + np.arange(4)) % 4
        logits, update.state = model(ids[:, :-1], update.state)
        return nn.cross_entropy(logits, ids[:, 1:])

    def validate():
        return kit.stream_loss(model, np.arange(5) % 4)

    recipe, validation = kit.Recipe(lr=0.05, average=0.9), kit.Validation(validate, **stopping)
    return model, kit.train(run, model, loss, recipe, kit.Budget(30, most), validation, name)


def test_an_update_clips_a_fresh_gradient_and_steps():
    w = nn.Parameter([0.0, 0.0])
    optimiser = optim.SGD([w], lr=1)
    for slope in ([30.0, 40.0], [0.1, 0.0]):
        trainer.update_weights(lambda slope=slope: (w * slope).sum(), optimiser)
    np.testing.assert_allclose(w.value, [-0.7, -0.8], rtol=1e-5)


def test_the_weights_move_only_by_the_plain_update(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "update_weights", lambda loss, optimiser: loss())
    model = nn.Linear(1, 1, rng=0)
    before = model.state_dict()
    kit.train(start(tmp_path), model, lambda _: model([1.0]).sum(), RECIPE, kit.Budget(3))
    np.testing.assert_equal(model.state_dict(), before)


class Killed(BaseException):
    pass


def kill():
    raise Killed


@pytest.mark.parametrize(
    ("stop", "error"),
    [(kill, Killed), (lambda: signal.raise_signal(signal.SIGINT), KeyboardInterrupt)],
)
def test_resuming_gives_exactly_the_unbroken_result(tmp_path, monkeypatch, stop, error):
    whole, history = fit(start(tmp_path / "whole"))
    if stop is kill:  # Ctrl-C must save by itself
        monkeypatch.setattr(learner, "SECONDS_BETWEEN_CHECKPOINTS", 0)
    with pytest.raises(error):
        fit(start(tmp_path), lambda number: number == 17 and stop())
    monkeypatch.undo()
    seen = []
    resumed, again = fit(start(tmp_path, resume=True), seen.append)
    assert seen[1] == (17 if stop is kill else 18)
    assert (again.losses, again.checks) == (history.losses, history.checks)
    np.testing.assert_equal(resumed.state_dict(), whole.state_dict())


def test_the_best_weights_are_kept_and_tr_load_opens_them(tmp_path):
    model, scores, weights = nn.Linear(1, 1, rng=0), iter([3, 1, 2, 2, 0]), []

    def validate():
        assert not model.training
        weights.append(model.state_dict())
        return next(scores)

    run = start(tmp_path)
    history = kit.train(
        run,
        model,
        lambda _: model([1.0]).sum(),
        RECIPE,
        kit.Budget(99),
        kit.Validation(validate, patience=2),
    )
    assert (history.updates, history.stopped) == (20, "no longer improving")
    tr.load(loaded := nn.Linear(1, 1), tmp_path / "checkpoint.safetensors")
    for found in (model, loaded):
        np.testing.assert_equal(found.state_dict(), weights[1])


def test_updates_and_seconds_override_the_lesson(tmp_path):
    assert fit(start(tmp_path, updates=12), good_enough=math.inf)[1].updates == 12
    assert fit(start(tmp_path, seconds=1e-9))[1].updates == 2  # the first is not charged
    assert fit(start(tmp_path, seconds=1e9), most=7)[1].updates == 7


def test_a_new_run_sets_earlier_checkpoints_aside(tmp_path, capsys):
    run = start(tmp_path, updates=2)
    fit(run)
    fit(run, name="One way")
    before = {path.name: path.read_bytes() for path in tmp_path.glob("*.safetensors")}
    assert set(before) == {"checkpoint.safetensors", "checkpoint-one-way.safetensors"}
    fit(start(tmp_path, updates=3))
    assert {path.name: path.read_bytes() for path in (tmp_path / "earlier/1").iterdir()} == before
    assert "Moved" in capsys.readouterr().err


def test_two_runs_in_one_folder_lose_nothing(tmp_path):
    fit(start(tmp_path, updates=4), lambda number: number == 1 and fit(start(tmp_path, updates=2)))
    kept = [kit.Saved.read(path).progress["updates"] for path in tmp_path.rglob("*.safetensors")]
    assert {2, 4} <= set(kept)


@pytest.mark.parametrize("lr", [1e4, 1e38])
def test_divergence_keeps_good_weights_and_its_advice_works(tmp_path, lr):
    with pytest.raises(kit.UserError, match=r"diverged.*--resume --lr"):
        fit(start(tmp_path, lr=lr))
    saved = kit.Saved.read(tmp_path / "checkpoint.safetensors")
    assert all(np.abs(w).max() < 10 for w in saved.weights().values())
    assert fit(start(tmp_path, resume=True))[1].best_score < math.log(4)


def test_one_bad_batch_is_not_divergence(tmp_path):
    model = nn.Linear(1, 1, rng=0)

    def loss(update):
        return nn.mse(model([1.0]), [1e4 if update.number == 5 else 0])

    assert kit.train(start(tmp_path), model, loss, RECIPE, kit.Budget(10)).updates == 10


def test_resuming_on_other_data_is_refused(tmp_path):
    (run := start(tmp_path, updates=1)).keep(vocabulary=["a"])
    fit(run)
    (run := start(tmp_path, resume=True)).keep(vocabulary=["b"])
    with pytest.raises(kit.UserError, match="another vocabulary"):
        fit(run)
