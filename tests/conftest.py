import signal

import pytest

from flinkml_opt.errors import keeping_flags
from tests.support import SHARED_DATA, require

# A shell's background job ignores Ctrl-C, and would pass that on to the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def shared():
    """The folder of public data."""
    require(SHARED_DATA.is_dir(), f"the public data is not in {SHARED_DATA}")
    return SHARED_DATA


@pytest.fixture
def flags_in_messages():
    """For tests that call the layers below a command, and read their messages as it would show them."""
    with keeping_flags():
        yield
