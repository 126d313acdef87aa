"""The options that Beam's own file systems would use: a pipeline's, or a worker's."""

import functools
from typing import Any

from apache_beam.io.filesystem import FileSystem
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import PipelineOptions

from flinkml_opt.storage.settings import Settings

# Reading options takes Beam milliseconds, and a program has few.
_settings_of = functools.lru_cache(maxsize=1)(Settings.from_options)


class _Receiver(FileSystem):
    """Beam shows these options to nobody but a file system, as it makes one."""

    def __new__(cls, pipeline_options: Any) -> Any:
        return pipeline_options

    @classmethod
    def scheme(cls) -> str:
        return "flinkml-opt"


def settings_of_beam() -> Settings:
    options = FileSystems.get_filesystem(f"{_Receiver.scheme()}://")
    if isinstance(options, dict):  # as a worker has them
        return Settings.from_options(PipelineOptions([], **options))
    return _settings_of(options)
