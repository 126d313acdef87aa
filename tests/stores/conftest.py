import contextlib
import secrets

import pytest

from flinkml_opt import storage
from scripts import stores
from tests.support import require

SERVERS = {
    "s3": (stores.seaweedfs, stores.WEED),
    "gcs": (stores.gcs_emulator, stores.GCS_EMULATOR),
    "azure": (stores.azurite, stores.AZURITE),
    "hdfs": (stores.hdfs, stores.HADOOP_JARS),
}


@pytest.fixture(scope="package")
def servers(tmp_path_factory):
    """Gives the store of a name, which starts when it is first asked for."""
    running = {"local": stores.Store(str(tmp_path_factory.mktemp("bucket")))}
    with contextlib.ExitStack() as stack:

        def server(name):
            if name not in running:
                start, program = SERVERS[name]
                require(program.exists(), f"{program} is missing: run scripts/install-test-tools")
                running[name] = stack.enter_context(start(tmp_path_factory.mktemp(name)))
            return running[name]

        yield server


@pytest.fixture(autouse=True)
def no_metadata_services(monkeypatch):
    for name, value in stores.NO_METADATA_SERVICES.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def reach(monkeypatch):
    """Puts a store's settings and environment in force, and returns the URL of a new folder in it."""
    with contextlib.ExitStack() as stack:

        def folder_in(store):
            for name, value in store.environment.items():
                monkeypatch.setenv(name, value)
            stack.enter_context(storage.using(storage.Settings(store.options)))
            return f"{store.root}/{secrets.token_hex(4)}"

        yield folder_in


@pytest.fixture(params=["local", *(pytest.param(name, marks=pytest.mark.server) for name in SERVERS)])
def store(request, servers):
    return servers(request.param)


@pytest.fixture
def folder(store, reach):
    return reach(store)
