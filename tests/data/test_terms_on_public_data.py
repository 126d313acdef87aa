"""The defaults and named terms, on rows that training did not see."""

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss

import flinkml_opt as fo
from flinkml_opt.objective.named_losses import GammaLoss


def test_flights_to_october_beat_a_constant_in_december(shared):
    flights = pd.read_parquet(shared / "parquet/flights.parquet")
    past, december = flights[flights.departure < "2013-11"], flights[flights.departure >= "2013-12"]
    model = fo.Trainer().fit(past, fo.DataOptions(label="late")).model
    constant = log_loss(december.late, np.full(len(december), past.late.mean()))
    assert log_loss(december.late, model.probabilities(december)) < constant - 0.005


def test_a_slope_and_months_for_each_series_forecast_retail(shared):
    past, future = (pd.read_parquet(shared / f"parquet/retail_{part}.parquet") for part in ("train", "test"))
    options = fo.DataOptions(label="turnover", terms="series:month(month),series:linear(month)")
    model = fo.Trainer(loss_function=GammaLoss()).fit(past, options).model
    errors = fo.Model.from_bytes(model.to_bytes()).predict(future) - future.turnover
    assert errors.abs().sum() / future.turnover.sum() < 0.041


def test_prose_catches_spam(shared):
    messages = pd.read_csv(shared / "csv/sms.tsv", sep="\t", quoting=3, names=["label", "text"])
    held_out = messages[::4]
    model = fo.Trainer().fit(messages.drop(held_out.index)).model
    assert np.mean(model.predict(held_out) == held_out.label) > 0.98
