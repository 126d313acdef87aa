"""`--terms auto` and learnt penalties, on tables whose truth is known."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special

from flinkml_opt.cli.main import run
from flinkml_opt.solvers.additive import solver as additive
from flinkml_opt.solvers.additive.effects import split


@pytest.fixture
def fit(tmp_path, capsys):
    """Train on a frame. The result is the summary, and a function from a frame to its metrics."""

    def command(name, frame, *flags):
        frame.to_parquet(path := tmp_path / f"{name}.parquet", row_group_size=500)
        capsys.readouterr()
        status = run([name, "--input", str(path), "--json", *map(str, flags)])
        printed = capsys.readouterr()
        assert status == 0, printed.err
        return json.loads(printed.out)

    def train(frame, *flags, terms="auto"):
        model = tmp_path / f"model-{len(list(tmp_path.iterdir()))}.json"
        summary = command("train", frame, "--label", "y", "--output", model, "--terms", terms, *flags)
        return summary, lambda rows: command("evaluate", rows, "--model", model)

    return train


@pytest.fixture
def sampled(monkeypatch):
    """Small tables take the way of large ones."""
    monkeypatch.setattr(additive, "_MOST_WHOLE_ROWS", 0)
    monkeypatch.setattr(additive, "_SAMPLE_ROWS", 1500)


def table(rows, seed=0):
    """A wave, a step, an id, a pair and a column of noise, with the score that they give."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.uniform(-1, 1, (rows, 3)), columns=["wave", "step", "noise"])
    frame["shop"], frame["kind"] = random.integers(0, 150, rows), random.choice(["a", "b", "c"], rows)
    shops = np.random.default_rng(9).normal(0, 0.5, 150)
    score = np.sin(4 * frame.wave) + (frame.step > 0.3) + shops[frame.shop] + frame.step * (frame.kind == "b")
    return frame, score.to_numpy(), random


def regression(rows, seed=0):
    frame, score, random = table(rows, seed)
    return frame.assign(y=score + random.normal(0, 0.3, rows))


def names(summary):
    return [entry["term"] for entry in summary["term_importance"]]


def test_it_finds_curves_ids_and_pairs(fit):
    summary, evaluate = fit(regression(4000))
    assert evaluate(regression(4000, 1))["rmse"] < 0.33
    assert names(summary)[0] == "smooth(wave)"
    assert {"smooth(step)", "levels(shop)", "kind:bins(step)"} <= set(names(summary)[:6])
    importances = [entry["importance"] for entry in summary["term_importance"]]
    assert importances == sorted(importances, reverse=True)
    assert importances[0] == pytest.approx(0.66, abs=0.1)


def test_the_chosen_terms_can_be_named(fit):
    summary, evaluate = fit(regression(2000))
    again, evaluate_again = fit(regression(2000), terms=summary["terms"])
    assert again["penalty"] == "learnt"
    test = regression(2000, 1)
    assert evaluate_again(test)["rmse"] == pytest.approx(evaluate(test)["rmse"], rel=0.05)


def labelled(loss, rows, seed):
    frame, score, random = table(rows, seed)
    draws = {
        "logistic": lambda: random.random(rows) < special.expit(2 * score),
        "squared-hinge": lambda: random.random(rows) < special.expit(2 * score),
        "huber": lambda: score + 0.3 * random.standard_t(3, rows),
        "poisson": lambda: random.poisson(np.exp(score)) * 1.0,
        "gamma": lambda: random.gamma(4, np.exp(score) / 4),
        "tweedie": lambda: random.gamma(random.poisson(np.exp(score)), 1.0),
        "logistic:many": lambda: np.argmax(
            np.outer(score, [-2, 0, 2]) + random.gumbel(size=(rows, 3)), axis=1
        ),
    }
    y = draws[loss.replace("squared-hinge:many", "logistic:many")]()
    return frame.assign(y=y, w=random.uniform(0.5, 2, rows))


@pytest.mark.parametrize(
    "loss",
    [
        "logistic",
        "squared-hinge",
        "huber",
        "poisson",
        "gamma",
        "tweedie",
        "logistic:many",
        "squared-hinge:many",
    ],
)
def test_every_smooth_loss_beats_its_plain_model_within_60_passes(fit, sampled, loss):
    flags, test = ("--loss", loss.split(":")[0], "--weight", "w"), labelled(loss, 3000, 1)
    summary, evaluate = fit(labelled(loss, 3000, 0), *flags)
    _, evaluate_plain = fit(labelled(loss, 3000, 0), *flags, terms="linear(wave)")
    assert 1 < summary["passes"] <= 60 and summary["gap"] <= 1e-6
    ours, plain = evaluate(test), evaluate_plain(test)
    errors = [1 - m["accuracy"] if "accuracy" in m else m["mae"] for m in (ours, plain)]
    assert errors[0] < 0.9 * errors[1]


@pytest.mark.parametrize("is_sampled", [False, True])
def test_the_certificate_holds_for_the_final_penalties(fit, monkeypatch, request, is_sampled):
    """SciPy minimises the same objective, written out with one dense matrix."""
    if is_sampled:
        request.getfixturevalue("sampled")
    seen, blocks = {}, []
    solution_of, sample_of = additive.solution_of, additive.SampleQuery.sums
    monkeypatch.setattr(additive, "solution_of", lambda _, s: solution_of(_, seen.setdefault("state", s)))
    monkeypatch.setattr(additive.SampleQuery, "sums", lambda q, b, f: blocks.append(b) or sample_of(q, b, f))
    summary, evaluate = fit(frame := labelled("logistic", 2500, 0), "--weight", "w")
    state, (block,) = seen["state"], blocks
    rows, columns = additive.EffectQuery([e.source for e in state.effects], [], None, None), []
    parts = zip(state.effects, rows.designs(block), split(state.spreads, state.effects, 1)[1:], strict=True)
    for effect, design, spreads in parts:
        units = np.diag(spreads.ravel()).reshape(-1, *spreads.shape[1:])
        columns.append(design.times(effect.prior.weights(units)))
    X, y, w = np.vstack([np.ones(block.rows), *columns]).T, block.labels, block.row_weights

    def objective(c):
        margins = y * (X @ c)
        value = w @ np.logaddexp(0, -margins) + c[1:] @ c[1:] / 2
        return value, X.T @ (-w * y * special.expit(-margins)) + np.append(0, c[1:])

    options = {"ftol": 1e-15, "gtol": 1e-7, "maxcor": 30}
    best = optimize.minimize(objective, np.zeros(X.shape[1]), jac=True, method="L-BFGS-B", options=options)
    assert -1e-9 < summary["objective"] / (best.fun / w.sum()) - 1 <= summary["gap"] + 1e-12
    # The saved model is that optimum.
    least_loss = w @ np.logaddexp(0, -y * (X @ best.x)) / w.sum()
    assert evaluate(frame)["log_loss"] == pytest.approx(least_loss, rel=1e-3)


def test_the_runner_and_the_cut_change_no_term(fit, sampled):
    flags = "--tolerance", 1e-3, "--parallelism"
    one, _ = fit(regression(3000), *flags, 1)
    other, _ = fit(regression(3000), *flags, 3, "--runner", "DirectRunner", "--stages_per_job", 8)
    assert one["terms"] == other["terms"]
    assert one["objective"] == pytest.approx(other["objective"], rel=1e-6)


def test_a_fit_that_ran_out_of_passes_resumes(fit, sampled, tmp_path):
    whole, _ = fit(regression(3000))
    regression(3000).to_parquet(path := tmp_path / "rows.parquet")
    flags = ["train", "--input", path, "--label", "y", "--terms", "auto", "--work_dir", tmp_path / "work"]
    flags += ["--output", tmp_path / "resumed.json", "--report", tmp_path / "report.html"]
    assert run([*map(str, flags), "--max_passes", "5"]) != 0
    assert run([*map(str, flags)]) == 0
    training = json.loads((tmp_path / "resumed.json").read_text())["training"]
    assert (training["terms"], training["passes"]) == (whole["terms"], whole["passes"])


@pytest.mark.parametrize("rows", [40, 1500])
def test_noise_does_not_lose_to_the_plain_model(fit, rows):
    train, test = (
        table(n, seed)[0].assign(y=table(n, seed + 5)[0].wave) for n, seed in ((rows, 0), (3000, 1))
    )
    assert fit(train)[1](test)["rmse"] <= 1.003 * fit(train, terms="linear(wave)")[1](test)["rmse"]


def test_a_line_stays_a_line(fit):
    frame, _, _ = table(300)
    summary, evaluate = fit(frame.assign(y=3 * frame.wave - frame.step))
    far = frame.assign(wave=frame.wave * 2)
    assert names(summary)[:2] == ["linear(wave)", "linear(step)"]
    assert evaluate(far.assign(y=3 * far.wave - far.step))["rmse"] < 1e-3


def test_the_unit_of_row_weights_does_not_matter(fit):
    frame = labelled("poisson", 1500, 0)
    one, other = (fit(frame.assign(w=frame.w * k), "--loss", "poisson", "--weight", "w")[0] for k in (1, 1e4))
    assert one["terms"] == other["terms"]
    assert one["objective"] == pytest.approx(other["objective"], rel=1e-5)


@pytest.mark.parametrize("flags", [["--cv", "3"], ["--regularization_constant", "0.1"], ["--loss", "hinge"]])
def test_auto_refuses_a_fixed_penalty(tmp_path, capsys, flags):
    labelled("logistic", 100, 0).to_parquet(path := tmp_path / "rows.parquet")
    assert run(["train", "--input", str(path), "--label", "y", "--terms", "auto", *flags]) == 2
    assert "--terms auto learns a penalty" in capsys.readouterr().err


def test_a_plain_fit_names_the_columns_that_auto_would_gain_from(tmp_path, capsys):
    def advice(frame):
        frame.to_parquet(path := tmp_path / "rows.parquet")
        assert run(["train", "--input", str(path), "--label", "y"]) == 0
        return [line for line in capsys.readouterr().err.splitlines() if "--terms auto" in line]

    frame = regression(3000)
    (line,) = advice(frame)
    assert line.endswith("'wave', 'shop'.")
    assert not advice(frame.assign(y=frame.step + np.random.default_rng(1).standard_t(3, 3000)))


def test_words_that_occur_together_are_kept(fit):
    def messages(seed):
        random = np.random.default_rng(seed)
        y = random.random(1500) < 0.2
        words = random.integers(0, 400, (1500, 12)) + 200 * y[:, None]
        return pd.DataFrame({"text": [" ".join(f"w{word}" for word in row) for row in words], "y": y})

    assert fit(messages(0))[1](messages(1))["accuracy"] > 0.97


def test_later_days_get_the_average_count(fit):
    random = np.random.default_rng(0)
    day = np.repeat(np.arange(200), 20)
    counts = random.poisson(5 * np.exp(random.normal(0, 0.8, 200))[day]) * 1.0
    frame = pd.DataFrame({"day": pd.Timestamp("2024-01-01") + pd.to_timedelta(day, "D"), "y": counts})
    _, evaluate = fit(frame, "--loss", "poisson")
    later = frame.assign(day=frame.day + pd.Timedelta(days=364), y=counts.mean())
    assert evaluate(later)["mae"] < 0.1 * counts.mean()
