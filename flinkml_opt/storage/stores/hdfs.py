"""HDFS, through the NameNode's WebHDFS interface. Unlike a store of objects, it has folders and renames."""

import contextlib
import errno
import getpass
import urllib.parse
from collections.abc import Iterator, Mapping
from typing import IO, Any

import requests

from flinkml_opt.errors import UsageError
from flinkml_opt.storage.base import FileInfo
from flinkml_opt.storage.paths import temporary_name
from flinkml_opt.storage.stores.base import NO_ANSWER, REQUESTS_AT_ONCE, TIMEOUT_SECONDS, Range, Store

ENVIRONMENT = ()
# WebHDFS answers nearly every exception with 403.
_STATUS_OF_EXCEPTION = {
    **dict.fromkeys(["RetriableException", "SafeModeException", "StandbyException"], NO_ANSWER),
    **dict.fromkeys(["FileNotFoundException", "ParentNotDirectoryException"], 404),
}


def connect(scheme: str, settings: Mapping[str, Any]) -> Store:
    if not {"hdfs_host", "hdfs_port"} <= settings.keys():
        raise UsageError("an hdfs:// path needs --hdfs_host and --hdfs_port, the NameNode's HTTP address")
    return WebHdfs(settings)


class WebHdfs(Store):
    def __init__(self, settings: Mapping[str, Any]) -> None:
        self._root = f"http://{settings['hdfs_host']}:{settings['hdfs_port']}/webhdfs/v1"
        self._user = settings.get("hdfs_user") or getpass.getuser()
        self._urls_name_a_server = bool(settings.get("hdfs_full_urls"))
        self._session = requests.Session()
        self._session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=8 * REQUESTS_AT_ONCE))

    def explain(self, error: Exception) -> tuple[int | None, str]:
        if not isinstance(error, requests.HTTPError):
            unanswered = isinstance(error, requests.RequestException)
            return NO_ANSWER if unanswered else None, str(error)
        status = error.response.status_code
        try:
            remote = error.response.json()["RemoteException"]
        except (ValueError, KeyError):
            return 400 if status == 404 else status, f"{self._root} answers {status}, and not as a NameNode"
        cause = remote["message"].partition("\n")[0]
        return _STATUS_OF_EXCEPTION.get(remote["exception"], status), f"{cause} ({remote['exception']})"

    def listing(self, prefix: str) -> list[FileInfo]:
        folder, _, start = prefix.rpartition("/")
        return list(self._walk(folder, start))

    def info(self, url: str) -> FileInfo:
        status = self._ask("GET", url, "GETFILESTATUS").json()["FileStatus"]
        if status["type"] == "DIRECTORY":
            raise IsADirectoryError(errno.EISDIR, "it is a folder")
        return _info(url, status)

    def is_folder(self, url: str) -> bool:
        try:
            with self._unless_missing():
                self.info(url)
        except IsADirectoryError:
            return True
        return False

    def get(self, url: str, start: int, end: int | None) -> Range:
        if end is None:
            content = self._ask("GET", url, "OPEN").content
            return Range(content, len(content), "")
        # A DataNode's answer does not tell the size of the whole.
        file = self.info(url)
        count = min(end, file.size) - start
        content = self._ask("GET", url, "OPEN", offset=start, length=count).content if count > 0 else b""
        return Range(content, file.size, str(file.modified))

    def put(self, url: str, content: IO[bytes], size: int, *, private: bool) -> None:
        # A file can be read while it is written, so it gets its name afterwards.
        temporary = temporary_name(url)
        how = {"permission": "600", "createparent": "false"} if private else {}
        data_node = self._ask("PUT", temporary, "CREATE", noredirect="true", **how).json()["Location"]
        try:
            self._session.put(data_node, content if size else b"", timeout=TIMEOUT_SECONDS).raise_for_status()
            self._rename(temporary, url)
        except BaseException:
            with contextlib.suppress(requests.RequestException):
                self.delete(temporary)
            raise

    def move(self, source: str, target: str) -> None:
        self._ask("PUT", target.rpartition("/")[0], "MKDIRS")
        self._rename(source, target)

    def delete(self, url: str) -> None:
        self._ask("DELETE", url, "DELETE", recursive="true")

    def to_delete(self, url: str) -> list[str]:
        return [url]

    def make_private_folder(self, url: str, parents: bool) -> None:
        parent = url.rpartition("/")[0]
        if parents:
            self._ask("PUT", parent, "MKDIRS")  # or they would be private too
        elif not self.is_folder(parent):
            raise FileNotFoundError(errno.ENOENT, f"there is no folder {parent}")
        self._ask("PUT", url, "MKDIRS", permission="700")

    def _rename(self, source: str, target: str) -> None:
        self._ask("PUT", source, "RENAME", destination=self._path(target), renameoptions="OVERWRITE")

    def _walk(self, folder: str, start: str = "") -> Iterator[FileInfo]:
        entries = []
        with self._unless_missing():  # another run may be tidying up
            entries = self._ask("GET", folder, "LISTSTATUS").json()["FileStatuses"]["FileStatus"]
        for entry in entries:
            # A file lists itself, with no name.
            if (name := entry["pathSuffix"]) and name.startswith(start):
                url = f"{folder}/{name}"
                yield from self._walk(url) if entry["type"] == "DIRECTORY" else [_info(url, entry)]

    @contextlib.contextmanager
    def _unless_missing(self) -> Iterator[None]:
        try:
            yield
        except requests.HTTPError as error:
            if self.explain(error)[0] != 404:
                raise

    def _path(self, url: str) -> str:
        path = url.removeprefix("hdfs:/").lstrip("/")
        return "/" + (path.partition("/")[2] if self._urls_name_a_server else path)

    def _ask(self, method: str, url: str, operation: str, **parameters: object) -> Any:
        answer = self._session.request(
            method,
            self._root + urllib.parse.quote(self._path(url), safe="/="),
            params={"op": operation, "user.name": self._user, **parameters},
            timeout=TIMEOUT_SECONDS,
        )
        answer.raise_for_status()
        return answer


def _info(url: str, status: dict[str, Any]) -> FileInfo:
    return FileInfo(url, status["length"], status["modificationTime"] / 1000)
