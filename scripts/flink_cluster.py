#!/usr/bin/env python3
"""A standalone Flink cluster on this machine, without Docker: install, start or stop it.

It has a JobManager, two TaskManagers and a worker pool, all on loopback, and reads the configuration
of the Compose cluster. Run this with the Python that has flinkml-opt installed.
"""

import argparse
import contextlib
import fcntl
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from flinkml_opt.dataflow.engines.flink import processes
from flinkml_opt.dataflow.engines.flink.build import DEFAULT_FLINK_VERSION, build_job_server
from flinkml_opt.dataflow.engines.flink.cache import cache_folder
from flinkml_opt.errors import EngineError, FlinkMLError

RELEASES = {"1.20": "1.20.5", "2.1": "2.1.3", "2.2": "2.2.1"}
CONFIGURATION = Path(__file__).resolve().parent.parent / "docker" / "flink"
OUR_POOL = "flinkml_opt.dataflow.engines.flink.pool"
BEAMS_POOL = "apache_beam.runners.worker.worker_pool_main"
_OWN_POOL = "worker-pool"


def install(version: str) -> Path:
    """The home of a Flink distribution, taken once from the Python packages that Flink publishes."""
    release = RELEASES[version]
    home = cache_folder() / f"distribution-{release}"
    home.parent.mkdir(parents=True, exist_ok=True)
    with (home.parent / "distribution.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not home.exists():
            print(f"Installing Flink {release} in {home}", file=sys.stderr)
            packages = home.with_name("distribution-unfinished")
            shutil.rmtree(packages, ignore_errors=True)
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
            pip.append("--python-version=3.11")  # one for which every release has a wheel
            wanted = [f"apache-flink=={release}", f"apache-flink-libraries=={release}"]
            if subprocess.run([*pip, f"--target={packages}", *wanted]).returncode:
                raise EngineError(f"pip could not install Flink {release}")
            shutil.rmtree(packages / "pyflink" / "opt")
            (packages / "pyflink").rename(home)
            shutil.rmtree(packages)
    return home


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@dataclass(frozen=True)
class Host:
    address: str = "127.0.0.1"
    # Words before a command that make it run there, such as `ip netns exec NAME`.
    prefix: tuple[str, ...] = ()


@dataclass
class LocalCluster:
    """Its processes are named `jobmanager`, `taskmanager-N` and `pool-N`, each with a log in `folder`.

    The TMPDIR of each is `folder/tmp/NAME`.
    """

    folder: Path
    version: str = DEFAULT_FLINK_VERSION
    port: int = field(default_factory=free_port)
    pool_port: int = field(default_factory=free_port)
    # Whether Beam's jar is in Flink's lib/, or must be uploaded with each job.
    beam_in_lib: bool = True
    pool_module: str = OUR_POOL
    master_host: Host = field(default_factory=Host)
    worker_hosts: Sequence[Host] = (Host(), Host())
    # Whether each TaskManager has a pool of its own, as on separate machines. This needs Linux.
    own_pools: bool = False
    # Further settings for Flink.
    settings: Mapping[str, object] = field(default_factory=dict)
    # Whether the cluster goes on running after this process has ended.
    detached: bool = False

    def __post_init__(self) -> None:
        self._rpc_port = free_port()
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    @property
    def master(self) -> str:
        return f"{self.master_host.address}:{self.port}"

    def flags(self, environment_type: str = "EXTERNAL") -> list[str]:
        """Beam's flags for a job on this cluster."""
        flags = ["--runner=FlinkRunner", f"--flink_master={self.master}"]
        if environment_type == "EXTERNAL":
            host = _OWN_POOL if self.own_pools else "localhost"
            flags += ["--environment_type=EXTERNAL", f"--environment_config={host}:{self.pool_port}"]
        return flags

    def __enter__(self) -> "LocalCluster":
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        if any(self.pid(file.stem) for file in self.folder.glob("*.pid")):
            raise EngineError(f"the cluster in {self.folder} is running already")
        self.stop()
        jars = list((install(self.version) / "lib").iterdir())
        if self.beam_in_lib:
            jars.append(build_job_server(self.version, cache_folder()).runner)
        for name in ("lib", "tmp"):
            (self.folder / name).mkdir(parents=True)
        for jar in jars:
            (self.folder / "lib" / jar.name).symlink_to(jar)
        try:
            self._start_flink("jobmanager", self.master_host)
            hosts = list(self.worker_hosts)
            pools = [at for at, host in enumerate(hosts) if self.own_pools or hosts.index(host) == at]
            for index in pools:
                self._start_pool(index)
            for index, host in enumerate(self.worker_hosts):
                self._start_flink(f"taskmanager-{index}", host)
            self._await_log("jobmanager", "Registering task executor", len(self.worker_hosts))
            for index in pools:
                self._await_log(f"pool-{index}", f":{self.pool_port}", 1)
        except BaseException:
            self.stop()
            raise

    def start_job_manager(self) -> None:
        """Start it again after `kill`."""
        self._start_flink("jobmanager", self.master_host)

    def restart_task_manager(self, index: int) -> None:
        self.kill(f"taskmanager-{index}")
        registered = self.log("jobmanager").count("Registering task executor")
        self._start_flink(f"taskmanager-{index}", self.worker_hosts[index])
        self._await_log("jobmanager", "Registering task executor", registered + 1)

    def stop(self) -> None:
        for file in self.folder.glob("*.pid"):
            self.kill(file.stem)
        for name in ("lib", "tmp"):
            shutil.rmtree(self.folder / name, ignore_errors=True)

    def pid(self, name: str) -> int | None:
        """The id of a process that runs. Its start time is compared too, since ids are used again."""
        with contextlib.suppress(FileNotFoundError):
            pid, started = (self.folder / f"{name}.pid").read_text().split(" ", 1)
            if started and started == _start_time(int(pid)):
                return int(pid)
        return None

    def kill(self, name: str) -> None:
        if pid := self.pid(name):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, signal.SIGKILL)
        if child := self._children.pop(name, None):
            child.communicate()
        (self.folder / f"{name}.pid").unlink(missing_ok=True)

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def _start_flink(self, name: str, host: Host) -> None:
        settings = {
            "jobmanager.rpc.address": self.master_host.address,
            "jobmanager.rpc.port": self._rpc_port,
            "jobmanager.bind-host": host.address,
            "blob.server.port": 0,
            "rest.address": host.address,
            "rest.bind-address": host.address,
            "rest.port": self.port,
            "taskmanager.host": host.address,
            "taskmanager.bind-host": host.address,
            "io.tmp.dirs": self.folder / "tmp",
            "web.tmpdir": self.folder / "tmp",
            **self.settings,
        }
        script = install(self.version) / "bin" / f"{name.partition('-')[0]}.sh"
        overrides = [word for key, value in settings.items() for word in ("-D", f"{key}={value}")]
        jvm_flags = "-Djava.io.tmpdir=tmp"
        if self.own_pools and name != "jobmanager":
            # A job names one address for every pool. Each TaskManager resolves that name to its own.
            pool = _pool_address(int(name.partition("-")[2]))
            names = f"{pool} {_OWN_POOL}\n127.0.0.1 localhost {socket.gethostname()}\n"
            (self.folder / "tmp" / f"{name}.hosts").write_text(names)
            jvm_flags += f" -Djdk.net.hosts.file=tmp/{name}.hosts"
        self._start(name, [*host.prefix, str(script), "start-foreground", *overrides], jvm_flags)

    def _start_pool(self, index: int) -> None:
        command = [sys.executable, "-m", self.pool_module, f"--service_port={self.pool_port}"]
        if self.own_pools:
            command.append(f"--service_host={_pool_address(index)}")
        self._start(f"pool-{index}", [*self.worker_hosts[index].prefix, *command])

    def _start(self, name: str, command: list[str], jvm_flags: str = "") -> None:
        temporary = str(self.folder / "tmp" / name)
        os.makedirs(temporary, exist_ok=True)
        environment = {
            "FLINK_CONF_DIR": str(CONFIGURATION),
            "FLINK_LIB_DIR": str(self.folder / "lib"),
            "FLINK_LOG_DIR": temporary,
            "FLINK_PID_DIR": temporary,
            "JVM_ARGS": jvm_flags,
            "TMPDIR": temporary,
            # This is no cloud machine, so there is no instance to ask for credentials.
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_GCE_CHECK": "true",
            # Beam's pool starts the `python` that it finds.
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
        }
        log = self.folder / f"{name}.log"
        log.unlink(missing_ok=True)
        child = processes.start(
            command if self.detached else processes.leashed(command), self.folder, log, environment
        )
        self._children[name] = child
        (self.folder / f"{name}.pid").write_text(f"{child.pid} {_start_time(child.pid)}")

    def _await_log(self, name: str, words: str, times: int) -> None:
        deadline = time.monotonic() + 180
        while self.log(name).count(words) < times:
            for other, child in self._children.items():
                if child.poll() is not None:
                    raise EngineError(f"{other} did not start: see {self.folder / other}.log")
            if time.monotonic() > deadline:
                raise EngineError(f"the cluster did not come up: see the logs in {self.folder}")
            time.sleep(0.1)


def _pool_address(index: int) -> str:
    return f"127.0.0.{index + 2}"


def _start_time(pid: int) -> str:
    listing = subprocess.run(
        ["ps", "-o", "lstart=", "-p", str(pid)],
        capture_output=True,
        text=True,
        env={**os.environ, "LC_ALL": "C", "TZ": "UTC"},
    )
    return listing.stdout.strip()


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("action", choices=["install", "start", "stop"])
    parser.add_argument(
        "--flink_version", choices=RELEASES, default=DEFAULT_FLINK_VERSION, help="Flink's version"
    )
    parser.add_argument("--port", type=int, default=8081, help="the port of the REST interface and web pages")
    parser.add_argument("--pool_port", type=int, default=50000, help="the port of the worker pool")
    parser.add_argument(
        "--folder", type=Path, default=cache_folder() / "cluster", help="for logs and process ids"
    )
    parser.add_argument(
        "--own_pools", action="store_true", help="give each TaskManager a pool with its own TMPDIR (Linux)"
    )
    flags = parser.parse_args()
    cluster = LocalCluster(
        flags.folder.resolve(),
        flags.flink_version,
        flags.port,
        flags.pool_port,
        own_pools=flags.own_pools,
        detached=True,
    )
    try:
        if flags.action == "install":
            build_job_server(flags.flink_version, cache_folder())
            print(install(flags.flink_version))
        elif flags.action == "stop":
            cluster.stop()
        else:
            cluster.start()
            print(f"Flink {RELEASES[flags.flink_version]} is running. Its logs are in {cluster.folder}.")
            print("Workers in the driver:", *cluster.flags("LOOPBACK"))
            print("Workers in the pool:  ", *cluster.flags(), "--work_dir=DIR")
    except FlinkMLError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
