import pytest

from flinkml_opt.solvers.newton.costs import CostModel
from flinkml_opt.threads import single_threaded_blas


@pytest.fixture(autouse=True)
def _one_thread():
    with single_threaded_blas():
        yield


@pytest.fixture
def sampled(monkeypatch):
    """Takes Hessians from a twentieth of the rows, as for millions of them."""
    monkeypatch.setattr(CostModel, "rate", lambda self, columns, rough=False: 0.05)
