"""The address of a JobManager's REST interface, and what a gateway before it may ask for."""

import contextlib
import os
import ssl
import subprocess
import urllib.parse
import urllib.request
from pathlib import Path
from typing import Any

from flinkml_opt.dataflow.engines.flink.processes import find_java
from flinkml_opt.errors import UsageError

# Flink's own client, which submits the jobs, reads this too.
_HEADERS = "FLINK_REST_CLIENT_HEADERS"
_DEFAULT_PORTS = {"http": 8081, "https": 443}


def master_url(master: str) -> str:
    if "@" in master:  # it would show in the summary, and in `ps`
        raise UsageError(f"--flink_master takes no user or password. Give them as a header, in {_HEADERS}")
    with contextlib.suppress(ValueError):  # of a port that is no number
        parts = urllib.parse.urlsplit(master if "://" in master else f"http://{master}")
        if parts.scheme in _DEFAULT_PORTS and parts.hostname and not parts.query:
            port = "" if parts.port else f":{_DEFAULT_PORTS[parts.scheme]}"
            return f"{parts.scheme}://{parts.netloc.rstrip(':')}{port}{parts.path.rstrip('/')}"
    raise UsageError("--flink_master must be HOST:PORT or a URL: that of the JobManager's REST interface")


class Master:
    def __init__(self, url: str, conf_dir: str | None = None) -> None:
        self.url = url
        # Flink's client goes through no proxy either.
        handlers: list[urllib.request.BaseHandler] = [urllib.request.ProxyHandler({})]
        if url.startswith("https:"):
            trusted = ssl.create_default_context(cadata=_truststore_in(conf_dir) if conf_dir else None)
            handlers.append(urllib.request.HTTPSHandler(context=trusted))
        self._opener = urllib.request.build_opener(*handlers)

    def ask(self, path: str, method: str) -> bytes:
        request = urllib.request.Request(self.url + path, method=method)
        for name, value in _headers().items():
            request.add_unredirected_header(name, value)  # a redirect may lead to another host
        with self._opener.open(request, timeout=10) as reply:
            return bytes(reply.read())


def _headers() -> dict[str, str]:
    lines = [line.partition(":") for line in os.environ.get(_HEADERS, "").splitlines()]
    return {name.strip(): value.strip() for name, colon, value in lines if colon}


def environment_of_flinks_client() -> dict[str, str]:
    """It refuses the space that people write after a header's colon."""
    return {_HEADERS: "\n".join(f"{name}:{value}" for name, value in _headers().items())}


def advice_on(error: Exception) -> str:
    """What to do about a request that failed."""
    if getattr(error, "code", None) in (401, 403):
        return f'Set {_HEADERS} to what its gateway needs, such as "Authorization: Bearer TOKEN"'
    if isinstance(getattr(error, "reason", None), ssl.SSLCertVerificationError):
        return "For a private authority, set SSL_CERT_FILE to a file that holds its certificate"
    return "--flink_master must name the REST port of a running JobManager (8081 by default)"


def _truststore_in(conf_dir: str) -> str | None:
    """The certificates of the truststore that a configuration of Flink names, as PEM."""
    import yaml

    files = [file for name in ("flink-conf.yaml", "config.yaml") if (file := Path(conf_dir, name)).is_file()]
    settings = _flat(yaml.load(files[0].read_text(), yaml.BaseLoader) or {}) if files else {}
    path, password = (
        settings.get(f"security.ssl.rest.{name}") or settings.get(f"security.ssl.{name}")
        for name in ("truststore", "truststore-password")
    )
    if not path:
        return None
    keytool = Path(find_java()).resolve().with_name("keytool")
    command = [str(keytool), "-list", "-rfc", "-keystore", path, "-storepass:env", "PASSWORD"]
    done = subprocess.run(
        command, env={**os.environ, "PASSWORD": password or ""}, capture_output=True, text=True, timeout=60
    )
    if done.returncode:
        raise UsageError(f"cannot read the truststore {path}: {done.stdout.strip().splitlines()[0]}")
    return done.stdout.encode("ascii", "ignore").decode()


def _flat(settings: dict[str, Any], prefix: str = "") -> dict[str, str]:
    flat: dict[str, str] = {}
    for key, value in settings.items():
        flat |= _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
