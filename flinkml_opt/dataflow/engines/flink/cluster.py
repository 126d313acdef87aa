"""A Flink session cluster, as its REST interface shows it."""

import contextlib
import functools
import http.client
import json
import re
import time
import urllib.error
from pathlib import Path, PurePosixPath
from typing import Any

from flinkml_opt.dataflow.engines.flink.master import Master, advice_on
from flinkml_opt.errors import EngineError, JobError

# How long a job may wait for slots or workers, unless --job_server_timeout says otherwise.
PATIENCE_SECONDS = 20
# Flink's own default for declaring a silent TaskManager dead is 50 seconds.
_RECOVERY_SECONDS = 60
_ENDED = ("FINISHED", "FAILED", "CANCELED")


class Cluster:
    def __init__(self, master: Master, patience: float = PATIENCE_SECONDS) -> None:
        self.url = master.url
        self.patience = patience
        self._master = master
        # The names of the jobs that the driver has given up on.
        self._abandoned: set[str] = set()
        release = self._field("/overview", "flink-version")
        self.version = ".".join(str(release).split(".")[:2])

    def slots(self) -> int:
        return int(self._field("/overview", "slots-total"))

    def usable_slots(self) -> int:
        """All the slots, but for those that other jobs hold, unless that leaves none."""
        overview = self._request("/overview")
        return int((overview["jobs-running"] and overview["slots-available"]) or overview["slots-total"])

    def has_on_class_path(self, jar: Path) -> bool:
        return any(PurePosixPath(entry).name == jar.name for entry in self._environment.get("classpath", ()))

    def stack_bytes(self) -> int:
        """The size of a thread's stack in the JobManager, or 0 where that is the JVM's default."""
        flags = " ".join(self._environment.get("jvm", {}).get("options", ()))
        number, unit = [("0", ""), *re.findall(r"-Xss(\d+)([kmg]?)", flags, re.IGNORECASE)][-1]
        return int(number) << {"": 0, "k": 10, "m": 20, "g": 30}[unit.lower()]

    @functools.cached_property
    def _environment(self) -> dict[str, Any]:
        with contextlib.suppress(EngineError):  # a gateway may hide this page
            return dict(self._request("/jobmanager/environment"))
        return {}

    def jobs(self) -> dict[str, dict[str, Any]]:
        """The jobs by name. Any that was abandoned and still runs is cancelled on the way."""
        jobs = self._field("/jobs/overview", "jobs")
        for job in jobs:
            if job["name"] in self._abandoned and job["state"] not in _ENDED:
                with contextlib.suppress(EngineError):  # it may just have ended
                    self._request(f"/jobs/{job['jid']}?mode=cancel", "PATCH")
        return {job["name"]: job for job in jobs}

    def abandon(self, name: str) -> None:
        """Cancel a job now, and whenever it is seen again: a JobManager that takes over brings it back."""
        self._abandoned.add(name)
        self.cancel_abandoned()

    def cancel_abandoned(self) -> None:
        if self._abandoned:
            with contextlib.suppress(EngineError):
                self.jobs()

    def await_recovery(self) -> None:
        """After a failure, wait until each TaskManager has shown that it lives or been struck off.

        Flink goes on deploying to a dead one until then, so a retry would be wasted.
        """
        deadline = time.monotonic() + _RECOVERY_SECONDS
        first: set[tuple[str, int]] | None = None
        while time.monotonic() < deadline:
            with contextlib.suppress(EngineError):  # the JobManager may be restarting too
                self.jobs()
                # Despite its name, this field is the time of the last heartbeat.
                managers = self._field("/taskmanagers", "taskmanagers")
                beats = {(manager["id"], manager["timeSinceLastHeartbeat"]) for manager in managers}
                if first is None:
                    first = beats
                elif beats and not beats & first:
                    return
            time.sleep(0.25)

    def _field(self, path: str, name: str) -> Any:
        answer = self._request(path)
        if not isinstance(answer, dict) or name not in answer:
            raise EngineError(f"{self.url} answers, but not as a Flink JobManager. Check --flink_master")
        return answer[name]

    def _request(self, path: str, method: str = "GET") -> Any:
        try:
            return json.loads(self._master.ask(path, method))
        except (OSError, ValueError, http.client.HTTPException) as error:
            cause = getattr(error, "reason", error)
            if isinstance(error, urllib.error.HTTPError):
                error.close()
            raise EngineError(
                f"cannot reach the Flink master at {self.url}: {cause}. {advice_on(error)}"
            ) from error


class JobWatch:
    """Ends the wait for a job that Flink would leave waiting for minutes, or for ever."""

    def __init__(self, cluster: Cluster, name: str, parallelism: int) -> None:
        self._cluster = cluster
        self._name = name
        self._parallelism = parallelism
        self._tasks: dict[str, int] = {}
        self._looked = self._answered = self._changed = time.monotonic()

    def check(self) -> None:
        now = time.monotonic()
        if now - self._looked < 1:
            return
        self._looked = now
        cluster = self._cluster
        try:
            job = cluster.jobs().get(self._name)
        except EngineError as error:
            if now - self._answered > cluster.patience:
                raise JobError(str(error)) from error
            return
        self._answered = now
        tasks = job["tasks"] if job and job["state"] == "RUNNING" else {}
        if tasks != self._tasks:
            self._tasks, self._changed = tasks, now
        if now - self._changed < cluster.patience:
            return
        longer = "--job_server_timeout SECONDS waits longer"
        if tasks.get("initializing"):
            raise EngineError(
                f"no Python worker connected to its TaskManager within {cluster.patience:g} s. The pool must "
                f"share the TaskManager's network, and be able to start Beam: see its log. {longer}"
            )
        waiting = tasks.get("created") or tasks.get("scheduled")
        if waiting and not (tasks.get("deploying") or tasks.get("running")):
            raise EngineError(
                f"the Flink cluster at {cluster.url} had too few free slots for {cluster.patience:g} s: the "
                f"job needs {self._parallelism}. Lower --parallelism, or end other jobs. {longer}"
            )
