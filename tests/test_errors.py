"""A message names what its reader typed."""

import pytest

from flinkml_opt.errors import InputError, keeping_flags


@pytest.mark.parametrize(
    ("flags", "parameters"),
    [
        ("Name theirs with --label", "Name theirs with label"),
        ("give --decimal ',' or --decimal '.'", "give decimal=',' or decimal='.'"),
        ("For classes, use --loss logistic", "For classes, use loss_function=LogisticLoss()"),
        ("the file's cell 'a --b' isn't --missing", "the file's cell 'a --b' isn't missing"),
        ("/data/a--label: add --runner=FlinkRunner", "/data/a--label: add --runner=FlinkRunner"),
    ],
)
def test_flags_become_parameters_in_python(flags, parameters):
    assert str(InputError(flags)) == parameters
    with keeping_flags():
        assert str(InputError(flags)) == flags
