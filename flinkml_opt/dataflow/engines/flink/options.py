"""Reading Beam's pipeline options: where Flink is, and what of them the job server is told."""

import argparse
import contextlib
import os
from collections.abc import Sequence
from typing import Any

from apache_beam.options import pipeline_options
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability.api import beam_job_api_pb2

from flinkml_opt.dataflow.beam_internals import flags_of
from flinkml_opt.dataflow.engines.flink.build import DEFAULT_FLINK_VERSION
from flinkml_opt.dataflow.engines.flink.cache import cache_folder
from flinkml_opt.dataflow.engines.flink.cluster import PATIENCE_SECONDS, Cluster
from flinkml_opt.dataflow.engines.flink.master import Master, master_url
from flinkml_opt.dataflow.engines.flink.server import EMBEDDED_MASTERS, Launch
from flinkml_opt.errors import UsageError
from flinkml_opt.storage.settings import OPTION_NAMES

_OF_STORES = ("aws_", "s3_", "gcs_", "azure_", "hdfs_")
_SERVER_ARGUMENTS = ("job_port", "artifact_port", "artifacts_dir", "flink_conf_dir")
# These say how the driver starts or finds the job server, which is no business of a job's.
_DRIVER_ONLY = ("runner", "job_endpoint", "flink_job_server_jar", "job_server_jvm_properties")
_WITHOUT_EFFECT = ("flink_submit_uber_jar", "output_executable_path", "expansion_port")
_ENVIRONMENTS = ("LOOPBACK", "EXTERNAL", "PROCESS", "DOCKER")
_TYPES = beam_job_api_pb2.PipelineOptionType
_FLAG_OF_TYPE: dict[int, dict[str, Any]] = {
    _TYPES.BOOLEAN: {"nargs": "?", "const": "true"},
    _TYPES.ARRAY: {"action": "append"},
}


def given(options: PipelineOptions, server_options: Sequence[Any] = ()) -> dict[str, Any]:
    """The options that differ from their defaults, of Python's and of those that the server described."""

    def declare(parser: argparse.ArgumentParser) -> None:
        parser.add_argument("--flink_conf_dir")
        for option in server_options:
            with contextlib.suppress(argparse.ArgumentError):  # Python has this option too
                parser.add_argument(f"--{option.name}", **_FLAG_OF_TYPE.get(option.type, {}))

    # Retaining unknown options keeps Beam from warning of those that the server is yet to describe.
    values = options.get_all_options(
        drop_default=True, add_extra_args_fn=declare, retain_unknown_options=True
    )
    return {name: value for name, value in values.items() if value is not None}


def split_off_storage(values: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The options for the job server, and those for the workers' file systems, which it must not see."""
    storage = {name: x for name, x in values.items() if name in OPTION_NAMES or name.startswith(_OF_STORES)}
    return {name: x for name, x in values.items() if name not in {*storage, *_DRIVER_ONLY}}, storage


def chosen_version(options: PipelineOptions) -> str | None:
    version: str | None = _chosen(options, pipeline_options.FlinkRunnerOptions, "flink_version")
    return version


def connect(options: PipelineOptions) -> Cluster | None:
    master = options.view_as(pipeline_options.FlinkRunnerOptions).flink_master.strip()
    if master in EMBEDDED_MASTERS:
        return None
    patience = _chosen(options, pipeline_options.PortableOptions, "job_server_timeout")
    return Cluster(
        Master(master_url(master), given(options).get("flink_conf_dir")), patience or PATIENCE_SECONDS
    )


def _chosen(options: PipelineOptions, group: type, name: str) -> Any:
    """The value of an option whose default here is not Beam's, or None where Beam's stands in for it."""
    spelled_out = any(flag.partition("=")[0] == f"--{name}" for flag in flags_of(options))
    value = getattr(options.view_as(group), name)
    return value if spelled_out or value != getattr(group([]), name) else None


def check(values: dict[str, Any]) -> None:
    for name in _WITHOUT_EFFECT:
        if name in values:
            raise UsageError(
                f"--{name} would have no effect: flinkml-opt submits its jobs through a job server"
            )
    if values.get("parallelism", 1) < 1:
        raise UsageError(f"--parallelism must be at least 1, not {values['parallelism']}")
    if (
        str(values.get("runner")).lower().removesuffix("runner") == "portable"
        and "job_endpoint" not in values
    ):
        raise UsageError("PortableRunner needs a --job_endpoint. To start a Flink, use --runner=FlinkRunner")
    environment = values.get("environment_type", "LOOPBACK")
    if environment not in _ENVIRONMENTS:
        raise UsageError(f"--environment_type must be one of {', '.join(_ENVIRONMENTS)}, not {environment}")
    if environment == "LOOPBACK" and "environment_config" in values:
        raise UsageError(
            "--environment_config would have no effect: add --environment_type=EXTERNAL to use a pool"
        )
    if "job_endpoint" in values and "flink_job_server_jar" in values:
        raise UsageError("--flink_job_server_jar would have no effect: --job_endpoint names a running server")


def launch_of(
    values: dict[str, Any], version: str | None, cluster: Cluster | None, parallelism: int
) -> Launch:
    if cluster and version and version != cluster.version:
        raise UsageError(
            f"--flink_version is {version}, but the cluster at {cluster.url} runs Flink {cluster.version}"
        )
    arguments = []
    for name in _SERVER_ARGUMENTS:
        if name in values:
            value = os.path.abspath(values[name]) if name.endswith("_dir") else values[name]
            arguments.append(f"--{name.replace('_', '-')}={value}")
    jar = values.get("flink_job_server_jar")
    return Launch(
        version=cluster.version if cluster else version or DEFAULT_FLINK_VERSION,
        cache=cache_folder(values.get("jar_cache_dir")),
        master=cluster.url if cluster else None,
        slots=0 if cluster else parallelism,
        jar=jar and os.path.abspath(os.path.expanduser(jar)),
        java=values.get("job_server_java_launcher", "java"),
        jvm_flags=tuple(values.get("job_server_jvm_properties", ())),
        arguments=tuple(arguments),
    )
