"""Building the job server from pinned Maven artifacts, once."""

import fcntl
import hashlib
import logging
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from flinkml_opt.dataflow.engines.flink import processes
from flinkml_opt.dataflow.engines.flink.cache import keep_log
from flinkml_opt.errors import EngineError, UsageError
from flinkml_opt.scratch import scratch_directory

FLINK_VERSIONS = ("1.20", "2.0", "2.1", "2.2")
DEFAULT_FLINK_VERSION = "2.1"

_SOURCES = Path(__file__).with_name("java")
_GOALS = ("compiler:compile", "jar:jar", "shade:shade@job-server", "shade:shade@beam-runner")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Jars:
    """The two jars of one build. Their folder appears whole or not at all."""

    folder: Path

    @classmethod
    def of(cls, version: str, cache: Path) -> "Jars":
        """Where the build for this Flink version and these Java sources belongs."""
        if version not in FLINK_VERSIONS:
            raise UsageError(
                f"there is no job server for Flink {version}, only for {', '.join(FLINK_VERSIONS)}. "
                "For another, give your own with --flink_job_server_jar or --job_endpoint"
            )
        sources = [_SOURCES / "pom.xml", *sorted(_SOURCES.glob("src/*.java"))]
        digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
        return cls(cache / f"flink-{version}-{digest[:12]}")

    @property
    def server(self) -> Path:
        return self.folder / "job-server.jar"

    @property
    def runner(self) -> Path:
        """Beam without Flink. The name tells whether a cluster's lib/ holds this very build."""
        return self.folder / f"flinkml-opt-beam-{self.folder.name}.jar"

    def exist(self) -> bool:
        return self.server.is_file() and self.runner.is_file()


def build_job_server(version: str, cache: Path) -> Jars:
    """The jars for a Flink version, built now unless the cache has them."""
    jars = Jars.of(version, cache)
    if jars.exist():
        return jars
    try:
        cache.mkdir(parents=True, exist_ok=True)
        # One lock for all versions, since Maven's repository is not safe under two builds either.
        with (cache / "build.lock").open("a") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not jars.exist():
                _build(version, jars)
    except OSError as error:
        raise EngineError(
            f"cannot build the Flink job server in {cache}: {error.strerror or error}. "
            "Set FLINKML_OPT_CACHE to a folder that you can write"
        ) from error
    return jars


def _build(version: str, jars: Jars) -> None:
    processes.find_java()
    maven = shutil.which("mvn")
    if not maven:
        raise EngineError(
            f"the job server for Flink {version} must be built once, which needs Maven, and `mvn` is not "
            "on PATH. Install it (Debian, Ubuntu: apt install maven; macOS: brew install maven), or run "
            "`flinkml-opt job-server` on another machine, and copy the folder "
            f"{jars.folder.name} from its cache into {jars.folder.parent}"
        )
    _log.info("Building the job server for Flink %s with Maven. This happens once.", version)
    with scratch_directory() as scratch:
        shutil.copytree(_SOURCES, scratch / "java")
        built, log = scratch / "jars", scratch / "maven.log"
        command = [maven, "-B", "-f", "java", f"-Dflink.line={version}", f"-Doutput={built}", *_GOALS]
        flags = "-Xmx1g -XX:TieredStopAtLevel=1 -XX:-UsePerfData -Djava.io.tmpdir=."
        environment = {"MAVEN_OPTS": f"{flags} {os.environ.get('MAVEN_OPTS', '')}"}
        with processes.start(processes.leashed(command), scratch, log, environment) as process:
            failed = process.wait()
        if failed:
            raise EngineError(
                f"Maven could not build the Flink job server: {_cause(log)}\n"
                + keep_log(log, jars.folder.parent)
            )
        (built / "beam-runner.jar").rename(built / jars.runner.name)
        arriving = jars.folder.with_name("unfinished")
        for stale in (arriving, jars.folder):
            shutil.rmtree(stale, ignore_errors=True)
        shutil.move(built, arriving)
        for jar in arriving.iterdir():
            with jar.open("rb") as stream:
                os.fsync(stream.fileno())
        arriving.rename(jars.folder)


def _cause(log: Path) -> str:
    text = log.read_text(errors="replace")
    if "No compiler is provided" in text:
        return f"this Java has no compiler. {processes.INSTALL_JAVA}"
    lines = text.strip().splitlines() or ["it printed nothing"]
    return next((line.partition("[ERROR] ")[2] for line in lines if "[ERROR] " in line), lines[-1])
