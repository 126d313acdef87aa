import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn import feature_selection, linear_model, model_selection
from sklearn.utils import estimator_checks

from flinkml_opt.errors import FlinkMLWarning, InputError, UsageError
from flinkml_opt.model.model import Model
from flinkml_opt.objective.named_losses import TweedieLoss
from flinkml_opt.sklearn import LinearClassifier, LinearRegressor
from tests.solvers.harness import logistic_data, logistic_optimum


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
@pytest.mark.parametrize("estimator", [LinearClassifier(), LinearRegressor()], ids=repr)
def test_scikit_learns_own_checks(estimator):
    estimator_checks.check_estimator(estimator)
    estimator_checks.check_dataframe_column_names_consistency(repr(estimator), estimator)


@pytest.mark.parametrize("layout", [np.asarray, sparse.csc_matrix])
@pytest.mark.parametrize("class_weight", [None, "balanced", {"other": 3.0}])
def test_the_classifier_is_logistic_regression_with_c_of_1(layout, class_weight):
    X, y = logistic_data(300, 4)
    y = np.where(y > 0, "10", np.where(X[:, 0] > 0, "9", "other"))
    ours = LinearClassifier(class_weight=class_weight, tolerance=1e-13).fit(layout(X), y)
    peer = linear_model.LogisticRegression(
        class_weight=class_weight, solver="newton-cholesky", tol=1e-12
    ).fit(X, y)
    np.testing.assert_array_equal(ours.classes_, peer.classes_)
    np.testing.assert_allclose(ours.coef_, peer.coef_, atol=1e-5)
    np.testing.assert_allclose(ours.predict_proba(layout(X)), peer.predict_proba(X), atol=1e-5)
    np.testing.assert_array_equal(ours.predict(layout(X)), peer.predict(X))


def test_many_rows_with_a_constant_and_a_timestamp():
    X, y = logistic_data(20_000, 10)
    X = np.c_[X[:, 1:], 1.7e9 + np.round(1e4 * X[:, 0]), np.full(len(y), 7.0)]
    fitted = LinearClassifier().fit(X, y)
    assert fitted.model_.training["objective"] == pytest.approx(logistic_optimum(X, y, 1 / len(y)), rel=1e-6)


def test_the_regressor_is_ridge_and_takes_a_loss_with_a_link():
    X, y = logistic_data(200, 3)
    y = np.exp(0.3 * X[:, 0]) * (y + 2)
    np.testing.assert_allclose(LinearRegressor().fit(X, y).coef_, linear_model.Ridge().fit(X, y).coef_)
    ours = LinearRegressor(TweedieLoss(1.2), penalty=None, tolerance=1e-12).fit(X, y)
    peer = linear_model.TweedieRegressor(power=1.2, alpha=0, tol=1e-10).fit(X, y)
    np.testing.assert_allclose(ours.predict(X), peer.predict(X), rtol=1e-5)


@pytest.mark.filterwarnings("ignore::flinkml_opt.errors.FlinkMLWarning")
def test_a_data_frame_with_text_and_gaps(shared):
    table = pd.read_csv(shared / "csv" / "titanic_train.csv")
    X, y = table.drop(columns=["Survived", "PassengerId"]), table["Survived"]
    assert model_selection.cross_val_score(LinearClassifier(), X, y, cv=3).mean() > 0.77
    fitted = LinearClassifier(folds=3).fit(X[["Sex", "Age", "Fare"]], y)
    assert fitted.regularization_constant_ == fitted.model_.training["lambda_path"]["best"]
    assert fitted.coef_.shape == (1, len(fitted.model_.feature_names))


def shops(count=400):
    """Sales are 3 `size`, and 5 more in Oslo, and 2 more in zone 7."""
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "city": random.choice(["Lima", "Oslo"], count),
            "noise": random.normal(size=count),
            "note": [f"note {n}" for n in range(count)],
            "size": random.normal(size=count),
            "zone": random.choice([1, 7, 9], count),
        }
    )
    return X, (3 * X["size"] + 5 * (X["city"] == "Oslo") + 2 * (X["zone"] == 7)).to_numpy()


@pytest.mark.parametrize(
    ("kind", "categorical"),
    [
        (pd.DataFrame, ["zone"]),
        (pl.from_pandas, "zone"),
        (pa.Table.from_pandas, [-1]),
        (pa.RecordBatch.from_pandas, [False] * 4 + [True]),
    ],
)
def test_coefficients_follow_the_columns_of_any_table(kind, categorical):
    X, y = shops()
    with pytest.warns(FlinkMLWarning, match="'note'"):
        fitted = LinearRegressor(regularization_constant=1e-9, categorical=categorical).fit(kind(X), y)
    assert list(fitted.feature_names_in_) == list(X)
    names = ["city=Lima", "city=Oslo", "noise", "note", "size", "zone=1", "zone=7", "zone=9"]
    for estimator in (fitted, pickle.loads(pickle.dumps(fitted))):
        assert list(estimator.get_feature_names_out()) == list(estimator.model_.feature_names) == names
        np.testing.assert_allclose(estimator.coef_, [-2.5, 2.5, 0, 0, 3, -2 / 3, 4 / 3, -2 / 3], atol=1e-3)
        np.testing.assert_allclose(estimator.predict(kind(X)), y, atol=1e-3)
    np.testing.assert_allclose(Model.from_bytes(fitted.model_.to_bytes()).predict(X), y, atol=1e-3)
    np.testing.assert_allclose(fitted.model_.predict(np.eye(8)), fitted.coef_ + fitted.intercept_)


def test_columns_of_an_array_can_be_categories():
    X, y = shops()
    X = X.assign(city=X["city"] == "Oslo").drop(columns="note").to_numpy(float)
    fitted = LinearRegressor(regularization_constant=1e-9, categorical=[3]).fit(X, y)
    np.testing.assert_allclose(fitted.predict(X), y, atol=1e-3)
    assert list(fitted.get_feature_names_out())[2:4] == ["x2", "x3=1"]
    assert list(fitted.get_feature_names_out(list("abcd")))[2:4] == ["c", "d=1"]
    assert list(LinearRegressor().fit(X, y).get_feature_names_out()) == ["x0", "x1", "x2", "x3"]


@pytest.mark.filterwarnings("ignore::flinkml_opt.errors.FlinkMLWarning")
def test_selectors_are_right_or_fail():
    X, y = shops()
    best = feature_selection.SelectFromModel(LinearRegressor(), max_features=1, threshold=-np.inf)
    assert list(best.fit(X[["note", "size", "noise"]], y).get_feature_names_out()) == ["size"]
    eliminating = feature_selection.RFE(LinearRegressor(), n_features_to_select=1)
    assert list(eliminating.fit(X[["noise", "size"]], y).get_feature_names_out()) == ["size"]
    # A column that is left out and one with two levels must not pass for two columns with a weight each.
    with pytest.raises(UsageError, match="one coefficient for each column"):
        best.fit(X[["city", "note", "noise"]], y).get_support()
    for selector in (feature_selection.RFE, feature_selection.RFECV):
        with pytest.raises(UsageError, match="one coefficient for each column"):
            selector(LinearRegressor(categorical=[0])).fit(X[["zone", "noise", "size"]], y)


def test_drift_at_prediction_is_a_warning():
    X, y = shops()
    fitted = LinearClassifier().fit(X[["city", "size"]], y > 2)
    with pytest.warns(FlinkMLWarning, match="'city' has a value that training never saw") as caught:
        fitted.predict_proba(X[["city", "size"]].assign(city="Bern"))
    assert caught[0].filename == __file__


def test_balanced_classes_count_the_row_weights():
    X, y = logistic_data(200, 3)
    weights = 1.0 + np.arange(200) % 3
    shares = np.where(y > 0, weights.sum() / weights[y > 0].sum(), weights.sum() / weights[y < 0].sum()) / 2
    ours = LinearClassifier(class_weight="balanced", tolerance=1e-13).fit(X, y, weights)
    peer = linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12).fit(X, y, weights * shares)
    np.testing.assert_allclose(ours.coef_, peer.coef_, atol=1e-5)


def test_wrong_use_is_named():
    X, y = logistic_data(20, 2)
    with pytest.raises(UsageError, match="logistic, hinge, squared-hinge"):
        LinearClassifier("huber").fit(X, y)
    with pytest.raises(UsageError, match="penalty is 'l3'"):
        LinearRegressor(penalty="l3").fit(X, y)
    with pytest.raises(InputError, match="fitted on a data frame"):
        LinearRegressor().fit(pd.DataFrame({"city": ["a", "b"] * 10, "flat": 1.0}), y).predict(X)
    with pytest.raises(UsageError, match="class_weight has"):
        LinearClassifier(class_weight={"yes": 2}).fit(X, y)
    with pytest.raises(UsageError, match="categorical holds 2"):
        LinearClassifier(categorical=[2]).fit(X, y)
    assert not hasattr(LinearClassifier("hinge"), "predict_proba")


def test_a_missing_scikit_learn_gives_its_install_command():
    script = "import sys; sys.modules['sklearn'] = None; import flinkml_opt.sklearn"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "pip install" in done.stderr.splitlines()[-1]


def test_terms_name_the_columns_of_an_array():
    X = np.random.default_rng(0).normal(size=(200, 2))
    y = X[:, 0] * X[:, 1]
    assert LinearRegressor(terms="x0:x1", penalty=None).fit(X, y).score(X, y) == pytest.approx(1)
