"""Any other file system that is registered with Beam."""

import contextlib
import errno
import shutil
from collections.abc import Mapping
from typing import IO, Any

from apache_beam.io.filesystems import FileSystem
from apache_beam.options.pipeline_options import PipelineOptions

from flinkml_opt.errors import UsageError
from flinkml_opt.storage.base import FileInfo
from flinkml_opt.storage.paths import temporary_name
from flinkml_opt.storage.stores.base import Range, Store

ENVIRONMENT = ()
_AS_STORED = {"compression_type": "uncompressed"}


def connect(scheme: str, settings: Mapping[str, Any]) -> Store:
    for kind in FileSystem.get_all_subclasses():
        if kind.scheme() == scheme:
            return BeamStore(kind(pipeline_options=PipelineOptions([], **settings)))
    raise UsageError(
        f"there is no file system for {scheme}://. Those built in are s3://, gs://, azfs:// and hdfs://"
    )


class BeamStore(Store):
    def __init__(self, system: Any) -> None:
        self._system = system

    def explain(self, error: Exception) -> tuple[int | None, str]:
        if details := getattr(error, "exception_details", None):  # where Beam keeps the real error
            return self.explain(next(iter(details.values())))
        return 404 if isinstance(error, FileNotFoundError) else 400, str(error)

    def listing(self, prefix: str) -> list[FileInfo]:
        (match,) = self._system.match([prefix + "**"])
        return [_info(file) for file in match.metadata_list]

    def info(self, url: str) -> FileInfo:
        if not self._system.exists(url):
            raise FileNotFoundError(errno.ENOENT, "there is no such file")
        return _info(self._system.metadata(url))

    def get(self, url: str, start: int, end: int | None) -> Range:
        file = self.info(url)
        with self._system.open(url, **_AS_STORED) as stream:
            stream.seek(start)
            return Range(stream.read(file.size if end is None else end - start), file.size, "")

    def put(self, url: str, content: IO[bytes], size: int, *, private: bool) -> None:
        # Beam's streams publish what they hold when they are closed, even after an error.
        temporary = temporary_name(url)
        try:
            with self._system.create(temporary, **_AS_STORED) as stream:
                shutil.copyfileobj(content, stream)
            self.move(temporary, url)
        except BaseException:
            with contextlib.suppress(Exception):
                self.delete(temporary)
            raise

    def move(self, source: str, target: str) -> None:
        self._system.rename([source], [target])

    def delete(self, url: str) -> None:
        if self._system.exists(url):
            self._system.delete([url])


def _info(file: Any) -> FileInfo:
    return FileInfo(file.path, file.size_in_bytes, file.last_updated_in_seconds)
