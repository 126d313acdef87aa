"""Real stores on loopback, for tests and benchmarks. scripts/install-test-tools installs them.

Each function is a context manager that yields a `Store` with an empty bucket, and takes a folder for its
data and log. No client is left to find an endpoint or credentials for itself.
"""

import base64
import contextlib
import json
import os
import shutil
import socket
import time
import urllib.request
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from flinkml_opt.dataflow.engines.flink import processes

KEY, SECRET = "test-key", "test-secret-that-must-not-leak"
NO_METADATA_SERVICES = {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}

WEED = Path(shutil.which("weed") or "/opt/seaweedfs/bin/weed")
GCS_EMULATOR = Path("/opt/gcs-emulator/bin/gcp-storage-emulator")
AZURITE = Path("/opt/azurite/node_modules/.bin/azurite-blob")
HADOOP_JARS = Path("/opt/hadoop/lib")


@dataclass(frozen=True)
class Store:
    # The URL of the bucket.
    root: str
    port: int = 0
    # Beam's options, and the environment variables, with which a client reaches it.
    options: Mapping[str, str] = field(default_factory=dict)
    environment: Mapping[str, str] = field(default_factory=dict)

    @property
    def flags(self) -> list[str]:
        return [f"--{name}={value}" for name, value in self.options.items()]


def s3_at(port: int) -> Store:
    options = {"s3_endpoint_url": f"http://127.0.0.1:{port}", "s3_region_name": "us-east-1"}
    options |= {"s3_access_key_id": KEY, "s3_secret_access_key": SECRET}
    return Store("s3://bucket", port, options, NO_METADATA_SERVICES)


def gcs_at(port: int) -> Store:
    environment = {**NO_METADATA_SERVICES, "STORAGE_EMULATOR_HOST": f"http://127.0.0.1:{port}"}
    return Store("gs://bucket", port, {}, environment)


def azure_at(port: int) -> Store:
    key = base64.b64encode(SECRET.encode()).decode()
    text = f"AccountName=account;AccountKey={key};BlobEndpoint=http://127.0.0.1:{port}/account"
    return Store("azfs://account/bucket", port, {"azure_connection_string": text})


def hdfs_at(port: int) -> Store:
    return Store("hdfs://bucket", port, {"hdfs_host": "127.0.0.1", "hdfs_port": str(port), "hdfs_user": "me"})


@contextlib.contextmanager
def seaweedfs(folder: Path) -> Iterator[Store]:
    import boto3
    from botocore.config import Config

    identity = {"name": "me", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = _free_ports(len(names))
    command = [
        *[str(WEED), "server", "-s3", f"-dir={folder}", f"-s3.config={folder}/s3.json", "-ip=127.0.0.1"],
        *["-ip.bind=127.0.0.1", "-master.volumeSizeLimitMB=1024", "-volume.max=64", "-volume.minFreeSpace=0"],
        *["-master.telemetry=false", "-master.peers=none", "-s3.port.iceberg=0"],
        *(f"-{name}={port}" for name, port in zip(names, ports, strict=True)),
    ]
    client = boto3.session.Session(KEY, SECRET, region_name="us-east-1").client(
        "s3", endpoint_url=f"http://127.0.0.1:{ports[0]}", config=Config(retries={"total_max_attempts": 1})
    )

    def prepare() -> None:
        with contextlib.suppress(client.exceptions.ClientError):  # an earlier try may have made it
            client.create_bucket(Bucket="bucket")
        client.put_object(Bucket="bucket", Key="ready", Body=b"yes")
        client.delete_object(Bucket="bucket", Key="ready")

    with contextlib.closing(client), _serving(command, folder, prepare):
        yield s3_at(ports[0])


@contextlib.contextmanager
def gcs_emulator(folder: Path) -> Iterator[Store]:
    (port,) = _free_ports(1)
    command = [str(GCS_EMULATOR), "start", "--host=127.0.0.1", f"--port={port}", "--default-bucket=bucket"]
    with _serving([*command, "--in-memory", "--quiet"], folder, lambda: _call(port, "/storage/v1/b/bucket")):
        yield gcs_at(port)


@contextlib.contextmanager
def azurite(folder: Path) -> Iterator[Store]:
    from azure.storage.blob import BlobServiceClient

    store = azure_at(*_free_ports(1))
    command = [str(AZURITE), "--blobHost=127.0.0.1", f"--blobPort={store.port}", "--inMemoryPersistence"]
    command += ["--disableTelemetry", "--skipApiVersionCheck", "--silent"]
    account = {"AZURITE_ACCOUNTS": f"account:{base64.b64encode(SECRET.encode()).decode()}"}
    with (
        BlobServiceClient.from_connection_string(*store.options.values(), retry_total=0) as client,
        _serving(command, folder, lambda: client.create_container("bucket"), account),
    ):
        yield store


@contextlib.contextmanager
def hdfs(folder: Path) -> Iterator[Store]:
    rpc, port = _free_ports(2)
    settings = {
        "fs.defaultFS": f"hdfs://127.0.0.1:{rpc}",
        "hadoop.tmp.dir": folder,
        "dfs.namenode.http-address": f"127.0.0.1:{port}",
        "dfs.datanode.hostname": "127.0.0.1",
        **{f"dfs.datanode.{kind}address": "127.0.0.1:0" for kind in ("", "http.", "ipc.")},
        "dfs.replication": 1,
    }
    entries = "".join(f"<property><name>{k}</name><value>{v}</value></property>" for k, v in settings.items())
    logging = "rootLogger=WARN,out appender.out=org.apache.log4j.ConsoleAppender"
    logging += " appender.out.layout=org.apache.log4j.SimpleLayout"
    (folder / "log4j.properties").write_text("".join(f"log4j.{line}\n" for line in logging.split()))
    (folder / "hdfs-site.xml").write_text(f"<configuration>{entries}</configuration>")
    for pages in ("hdfs", "datanode", "static"):  # which Maven's jars lack, and the servers look for
        (folder / "webapps" / pages).mkdir(parents=True)
    java = [processes.find_java(), "-Xmx384m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]
    java += ["-XX:-UsePerfData", f"-Djava.io.tmpdir={folder}", "-cp", f"{folder}:{HADOOP_JARS}/*"]
    java += ["--add-opens=java.base/java.lang=ALL-UNNAMED"]
    name_node = [*java, "org.apache.hadoop.hdfs.server.namenode.NameNode"]
    data_node = [*java, "org.apache.hadoop.hdfs.server.datanode.DataNode"]
    owner = {"HADOOP_USER_NAME": "admin"}
    processes.stop(processes.start([*name_node, "-format"], folder, folder / "log", owner), 120)

    def ask(path: str, operation: str) -> None:
        _call(port, f"/webhdfs/v1{path}?user.name=admin&op={operation}", "PUT")

    def prepare() -> None:
        ask("/bucket", "MKDIRS&permission=777")
        ask("/ready", "CREATE&noredirect=true")  # which fails until a DataNode has joined

    with _serving(name_node, folder, lambda: None, owner), _serving(data_node, folder, prepare, owner):
        yield hdfs_at(port)


def _free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [listener.getsockname()[1] for listener in listeners]


def _call(port: int, path: str, method: str = "GET") -> None:
    request = urllib.request.Request(f"http://127.0.0.1:{port}{path}", method=method)
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request, timeout=10).close()


@contextlib.contextmanager
def _serving(
    command: Sequence[str],
    folder: Path,
    prepare: Callable[[], object],
    environment: Mapping[str, str] = os.environ,
) -> Iterator[None]:
    """Run a server, and enter once `prepare` has passed."""
    log, deadline = folder / "log", time.monotonic() + 120
    with processes.start(processes.leashed(command), folder, log, environment) as server:
        while True:
            try:
                prepare()
                break
            except Exception as error:
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start: {log.read_text()[-2000:]}") from error
                time.sleep(0.2)
        yield
