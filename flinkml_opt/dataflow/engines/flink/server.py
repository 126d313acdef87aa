"""The job server's process: one for a whole fit. Nothing here imports Beam."""

import argparse
import atexit
import contextlib
import hashlib
import os
import re
import shutil
import subprocess
import time
import zipfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from flinkml_opt import storage
from flinkml_opt.dataflow.engines.flink import processes
from flinkml_opt.dataflow.engines.flink.build import DEFAULT_FLINK_VERSION, Jars, build_job_server
from flinkml_opt.dataflow.engines.flink.cache import cache_folder, keep_log
from flinkml_opt.dataflow.engines.flink.master import environment_of_flinks_client
from flinkml_opt.dataflow.engines.flink.tuning import JVM_FLAGS, flink_settings
from flinkml_opt.errors import EngineError, FlinkMLError, UsageError
from flinkml_opt.scratch import scratch_directory
from flinkml_opt.threads import available_cores

EMBEDDED_MASTERS = ("[auto]", "[local]")

_MAIN_CLASS = "/FlinkMLJobServer.class"
_LISTENING = re.compile(r"JobService started on (\S+:\d+)\s")
_LAUNCHER = re.compile(r"Error: (Could not create|A fatal exception)")
_START_SECONDS = 120


@dataclass(frozen=True)
class Launch:
    """All that a job server's command line depends on."""

    version: str
    cache: Path
    # The URL of a cluster, or None for an embedded Flink with `slots` slots.
    master: str | None = None
    slots: int = 0
    jar: str | None = None
    java: str = "java"
    jvm_flags: tuple[str, ...] = ()
    arguments: tuple[str, ...] = ()


class JobServer:
    def __init__(self, launch: Launch, scratch: Path) -> None:
        self.launch = launch
        self.log = scratch / "flink.log"
        # Set once a job has run, when the JVM holds the classes that the next run will want.
        self.warm = False
        self._scratch = scratch
        self._archive_to_make: Path | None = None
        java = processes.find_java(launch.java)
        jar = Path(launch.jar) if launch.jar else build_job_server(launch.version, launch.cache).server
        self.is_ours = not launch.jar or _holds_our_server(jar)
        # What a cluster needs on its class path.
        jars = Jars(jar.parent)
        self.runner_jar = jars.runner if jar == jars.server and jars.exist() else jar
        command = [java, *JVM_FLAGS, f"-Djava.io.tmpdir={scratch}"]
        if self.is_ours:
            command += [f"-Dflink.{key}={value}" for key, value in flink_settings(launch.slots).items()]
            command += [f"-Dflinkml.slots={launch.slots}", "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"]
        if not launch.jar and not launch.jvm_flags:
            command += self._class_archive_flags(java, jar)
        command += [*launch.jvm_flags, "-jar", str(jar), f"--flink-master={launch.master or '[local]'}"]
        command += ["--job-port=0", "--artifact-port=0", f"--expansion-port={-1 if self.is_ours else 0}"]
        command += launch.arguments
        self._process = processes.start(
            command if self.is_ours else processes.leashed(command),
            scratch,
            self.log,
            environment_of_flinks_client() if launch.master else None,
        )

    def endpoint(self) -> str:
        """Wait until the server takes jobs, and return its address."""
        deadline = time.monotonic() + _START_SECONDS
        while True:
            ended = self._process.poll() is not None
            text = self.log.read_text(errors="replace")
            if listening := _LISTENING.search(text):
                return listening[1]
            if ended or time.monotonic() > deadline:
                # A stack trace's last heading is the root cause.
                causes = [
                    line for line in text.splitlines() if line[:1].strip() and not _LAUNCHER.match(line)
                ]
                cause = causes[-1] if ended and causes else "it gave no sign of life"
                raise EngineError(
                    f"the Flink job server did not start: {cause}\n{keep_log(self.log, self.launch.cache)}"
                )
            time.sleep(0.01)

    def has_died(self) -> bool:
        # Its sockets close a moment before it is gone.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(0.2)
        return self._process.returncode is not None

    def stop(self, *, in_a_hurry: bool) -> None:
        if self.warm and self._archive_to_make and not in_a_hurry:
            self._stop_and_archive(self._archive_to_make)
        else:
            # Only on a cluster is there anything to wait for: the cancellation of a job.
            processes.stop(self._process, 8 if self.launch.master or not self.is_ours else 0)

    def _class_archive_flags(self, java: str, jar: Path) -> list[str]:
        """Flags that map a class archive (AppCDS), or that prepare to make it at the end of this run."""
        # A JVM passes over an archive that another JVM made, or that was made from another copy of the jar.
        # It compares whole seconds, which is all that an image's layers keep.
        made_by = [(os.path.realpath(path), int(os.stat(path).st_mtime)) for path in (java, jar)]
        key = hashlib.sha256(repr(made_by).encode()).hexdigest()[:12]
        embedded, client = (jar.with_name(f"classes-{key}-{use}.jsa") for use in ("embedded", "client"))
        archive = client if self.launch.master else embedded
        if not archive.is_file() and os.access(jar.parent, os.W_OK):
            recording = "-XX:+RecordDynamicDumpInfo"
            trial = [java, "-Xshare:on", "-XX:-UsePerfData", recording, "-version"]
            if not subprocess.run(trial, capture_output=True).returncode:
                self._archive_to_make = archive
                return [recording]
        # An image has only that of an embedded Flink, which holds most of a client's classes too.
        return [f"-XX:SharedArchiveFile={found}" for found in (archive, embedded) if found.is_file()][:1]

    def _stop_and_archive(self, archive: Path) -> None:
        made = self._scratch / "classes.jsa"
        processes.stop(self._process, 60, f"{made.name}\n".encode())
        if self._process.returncode == 0:
            # Without the archive the next start is slower, and that is all.
            with (
                contextlib.suppress(OSError, FlinkMLError),
                made.open("rb") as source,
                storage.atomic_write(str(archive)) as target,
            ):
                shutil.copyfileobj(source, target)


_prestarted: list[tuple[JobServer, contextlib.ExitStack]] = []


@contextlib.contextmanager
def job_server(launch: Launch) -> Iterator[JobServer]:
    """Yield a server that is starting or has started. No process or file of it is left afterwards."""
    while _prestarted:
        server, cleanup = _prestarted.pop()
        with cleanup:
            if server.launch == launch:
                yield server
                return
    with scratch_directory() as scratch:
        server = JobServer(launch, scratch)
        try:
            yield server
        except BaseException:
            server.stop(in_a_hurry=True)
            raise
        server.stop(in_a_hurry=False)


def prestart(argv: Sequence[str]) -> None:
    """Start the embedded Flink that these flags will need, so that it boots while Beam is imported.

    This is only a head start. It does nothing for other runners, for flags that it cannot read, or
    before the server has been built, and `open_flink` replaces a server that turns out not to fit.
    """
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    for flag in ("--runner", "--flink_job_server_jar", "--job_endpoint"):
        parser.add_argument(flag, default="")
    parser.add_argument("--flink_master", default=EMBEDDED_MASTERS[0])
    parser.add_argument("--flink_version", default=DEFAULT_FLINK_VERSION)
    parser.add_argument("--parallelism", type=int, default=-1)
    with contextlib.suppress(argparse.ArgumentError, FlinkMLError):
        flags, _ = parser.parse_known_args(argv)
        if (
            flags.runner.lower().removesuffix("runner") == "flink"
            and flags.flink_master in EMBEDDED_MASTERS
            and not (flags.flink_job_server_jar or flags.job_endpoint or _prestarted)
            and Jars.of(flags.flink_version, cache_folder()).exist()
        ):
            slots = flags.parallelism if flags.parallelism > 0 else available_cores()
            cleanup = contextlib.ExitStack()
            server = cleanup.enter_context(
                job_server(Launch(flags.flink_version, cache_folder(), slots=slots))
            )
            _prestarted.append((server, cleanup))
            atexit.register(cleanup.close)


def _holds_our_server(jar: Path) -> bool:
    try:
        with zipfile.ZipFile(jar) as contents:
            return any(name.endswith(_MAIN_CLASS) for name in contents.namelist())
    except (OSError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or error
        raise UsageError(f"--flink_job_server_jar {jar} must be a jar on this machine: {cause}") from error
