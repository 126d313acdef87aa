"""The stores' endpoints and credentials, under the names of Beam's pipeline options."""

import argparse
import contextlib
import contextvars
import functools
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from flinkml_opt.errors import UsageError

_AWS = ("access_key_id", "secret_access_key", "session_token", "endpoint_url", "region_name", "verify")
_WITH_VALUE = (
    *(f"{service}_{name}" for service in ("aws", "s3") for name in _AWS),
    *("s3_api_version", "aws_credentials_secret_manager", "hdfs_host", "hdfs_port", "hdfs_user"),
    *("azure_connection_string", "blob_service_endpoint", "azure_managed_identity_client_id"),
    *("project", "impersonate_service_account"),
)
_SWITCHES = ("aws_disable_ssl", "s3_disable_ssl", "hdfs_full_urls", "no_auth")
# Beam's parser gathers each of these from flags that may repeat.
_GATHERED = ("gcp_oauth_scopes", "gcs_custom_audit_entries")
OPTION_NAMES = frozenset((*_WITH_VALUE, *_SWITCHES, *_GATHERED))


@dataclass(frozen=True)
class Settings:
    """What was given beside the environment, which each process reads for itself. It can be pickled."""

    values: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)

    @classmethod
    def from_options(cls, options: Any) -> "Settings":
        """From Beam's `PipelineOptions`, or None. Options that a file system of your own declares count."""
        if options is None:
            return cls()
        from apache_beam.options.pipeline_options import PipelineOptions

        given = options.get_all_options(drop_default=True, retain_unknown_options=True)
        values = {name: given[name] for name in OPTION_NAMES if given.get(name)}
        for group in PipelineOptions.__subclasses__():
            if not group.__module__.startswith(("apache_beam.", "flinkml_opt.")):
                own = options.view_as(group).get_all_options(drop_default=True, current_only=True)
                values |= {name: x for name, x in own.items() if isinstance(x, str | int | float)}
        return cls(values)

    @classmethod
    def from_flags(cls, flags: Sequence[str]) -> tuple["Settings", list[str]]:
        """The settings and the other flags, with no import of Beam. If none is left, none was missed."""
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
        for name in (*_WITH_VALUE, *_SWITCHES):
            parser.add_argument(f"--{name}", action="store_true" if name in _SWITCHES else "store")
        try:
            given, others = parser.parse_known_args(flags)
        except argparse.ArgumentError as error:
            raise UsageError(str(error)) from None
        return cls({name: value for name, value in vars(given).items() if value}), others

    def of_s3(self) -> dict[str, Any]:
        """Each `--s3_NAME`, or else `--aws_NAME`, or else None, by its NAME."""
        get = self.values.get
        return {name: get(f"s3_{name}") or get(f"aws_{name}") for name in (*_AWS, "disable_ssl")}


# Reading options takes Beam milliseconds, and a program has few.
_settings_of = functools.lru_cache(maxsize=1)(Settings.from_options)
_of_this_context: contextvars.ContextVar[Settings | None] = contextvars.ContextVar("storage", default=None)
# Those of every open `using`, for the threads that inherit no context.
_in_use: dict[object, Settings] = {}


@contextlib.contextmanager
def using(settings: Settings) -> Iterator[None]:
    """Reach URLs with these settings, on this thread and on any that has none of its own."""
    outer, key = _of_this_context.get(), object()
    _of_this_context.set(settings)
    _in_use[key] = settings
    try:
        yield
    finally:
        del _in_use[key]
        # Not `reset`, which fails in a generator that another thread closes.
        if _of_this_context.get() is settings:
            _of_this_context.set(outer)


def current_settings() -> Settings:
    """Those of the innermost `using`, or else those that the program has given Beam's file systems."""
    if settings := _of_this_context.get() or next(reversed(_in_use.copy().values()), None):
        return settings
    if "apache_beam.io.filesystems" not in sys.modules:
        return Settings()
    from flinkml_opt.storage.beam_options import options_of_file_systems

    return _settings_of(options_of_file_systems())
