"""What a command leaves out of its imports."""

import os

from tests.reference import problem, write_libsvm
from tests.support import run_json

LOSS = """
import sys

import flinkml_opt

unused = {"pandas", "boto3", "pymongo", "requests", "pyparsing", "yaml.loader"}
assert "apache_beam" in sys.modules and not unused & set(sys.modules), unused & set(sys.modules)

import boto3
import pandas
import yaml
from numpy.polynomial.legendre import legval
from numpy.testing import *


class Loss(flinkml_opt.SquaredLoss):
    def loss(self, p, y):
        assert_equal(yaml.safe_load("a: 1"), {"a": 1})
        return pandas.Series(super().loss(p, y)).to_numpy()
"""


def test_unused_libraries_are_not_loaded_and_a_users_class_can_use_them(tmp_path):
    (tmp_path / "my_loss.py").write_text(LOSS)
    write_libsvm(tmp_path / "data.svm", *problem(rows=50))
    flags = ["sgd", "--input", tmp_path / "data.svm", "--loss"]
    own = run_json(*flags, "my_loss:Loss", env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert abs(own["objective"] - run_json(*flags, "squared")["objective"]) < 1e-12
