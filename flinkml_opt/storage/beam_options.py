"""The options that Beam's own file systems would use: a pipeline's, or a worker's."""

from typing import Any

from apache_beam.io.filesystem import FileSystem
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions


class _Receiver(FileSystem):
    """Beam shows these options to nobody but a file system, as it makes one."""

    def __new__(cls, pipeline_options: Any) -> Any:
        return pipeline_options

    @classmethod
    def scheme(cls) -> str:
        return "flinkml-opt"


def options_of_file_systems() -> Any:
    options = FileSystems.get_filesystem(f"{_Receiver.scheme()}://")
    return PipelineOptions([], **options) if isinstance(options, dict) else options  # a worker has a dict
