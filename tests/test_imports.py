"""What a command leaves out of its imports."""

import os
import subprocess
import sys

from tests.support import run_command, run_json

LATER_IMPORTS = """
from flinkml_opt.cli.imports import trim_imports

trim_imports([])
import apache_beam
import scipy.sparse

import boto3
import pandas
import yaml
from numpy.polynomial.legendre import legval
from numpy.testing import *

assert_equal(yaml.safe_load("a: 1"), {"a": 1})
assert pandas.Series([1.0]).sum() == legval(0.0, [1.0])
"""
OWN_LOSS = """
import apache_beam as beam

import flinkml_opt

assert beam.io.ReadFromBigQuery and beam.io.filesystems.FileSystems.get_filesystem("s3://bucket/key")


class Loss(flinkml_opt.LogisticLoss):
    pass
"""


def test_a_local_run_loads_no_unused_library():
    result = run_command("sgd", "--loss=logistic", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert result.returncode == 0
    assert "apache_beam.pipeline" in loaded
    assert not loaded & {"pandas.core", "boto3", "pymongo", "requests", "pyparsing", "yaml.loader"}


def test_they_can_still_be_imported_later():
    subprocess.run([sys.executable, "-c", LATER_IMPORTS], check=True, timeout=120)


def test_a_users_class_finds_beam_whole(tmp_path):
    (tmp_path / "my_loss.py").write_text(OWN_LOSS)
    own = run_json("sgd", "--loss", "my_loss:Loss", env={**os.environ, "PYTHONPATH": str(tmp_path)})
    assert abs(own["objective"] - run_json("sgd", "--loss", "logistic")["objective"]) < 1e-12
