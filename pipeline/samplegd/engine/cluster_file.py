"""`cluster.yaml`: dask-ctl's format, with keys for a running cluster, scaling, TLS and Dask's settings."""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

from distributed import Security
from distributed.comm import parse_address, parse_host_port

from samplegd.common.redaction import redact
from samplegd.common.yaml_file import read_settings
from samplegd.engine.cluster_checks import seconds_in
from samplegd.errors import InputError, nearest

_TYPES: dict[str, Any] = {
    "version": int, "module": str, "class": str, "args": list, "kwargs": dict, "address": str, "scheduler_file": str,
    "scale": int, "adapt": dict | bool, "wait_for_workers": int, "timeout": object, "security": dict, "config": dict,
}  # fmt: skip
_COUNTS = ("version", "scale", "wait_for_workers", "n_workers", "threads_per_worker", "cores", "minimum", "maximum")
_NOUNS = {int: "a whole number above 0", str: "text", list: "a list"}
_TLS_FILES = (
    "tls_ca_file", "tls_client_cert", "tls_client_key", "tls_scheduler_cert", "tls_scheduler_key", "tls_worker_cert",
    "tls_worker_key",
)  # fmt: skip
_SECURITY = (*_TLS_FILES, "tls_ciphers", "tls_min_version", "tls_max_version", "require_encryption")


@dataclass(frozen=True)
class ClusterSpec:
    """A cluster to start (`manager`), or one to join (`address` or `scheduler_file`)."""

    source: str  # what to blame in a message
    manager: type | None = None
    args: list[Any] = field(default_factory=list, repr=False)
    kwargs: dict[str, Any] = field(default_factory=dict, repr=False)
    address: str | None = None
    scheduler_file: str | None = None
    scale: int | None = None
    adapt: dict[str, Any] | None = None
    wait_for_workers: int | None = None
    security: Security | None = None
    timeout: float | None = None  # seconds
    config: dict[str, Any] = field(default_factory=dict, repr=False)


def read_cluster_file(path: str) -> ClusterSpec:
    """Read and check the file, and import the class that it names."""
    keys = _with_counts(read_settings(path, _TYPES))
    keys |= {name: _with_counts(keys[name]) for name in ("kwargs", "adapt") if isinstance(keys.get(name), dict)}
    _check(path, keys)
    adapt = keys.get("adapt", False)
    return ClusterSpec(
        source=path,
        manager=_manager(path, keys["module"], keys["class"]) if "module" in keys else None,
        address=checked_address(keys["address"], f"{path}: address") if "address" in keys else None,
        scheduler_file=os.path.expanduser(keys["scheduler_file"]) if "scheduler_file" in keys else None,
        adapt={} if adapt is True else None if adapt is False else adapt,
        security=_security(path, keys["security"]) if "security" in keys else None,
        timeout=seconds_in(keys["timeout"], f"{path}: timeout") if "timeout" in keys else None,
        **{name: keys[name] for name in ("args", "kwargs", "scale", "wait_for_workers", "config") if name in keys},
    )


def checked_address(address: str, where: str) -> str:
    """Return a scheduler's address if it is well formed. `where` names the setting for the error."""
    try:
        scheme, location = parse_address(address)
        if scheme not in ("tcp", "tls") or 0 < parse_host_port(location)[1] < 2**16:
            return address
    except ValueError:
        pass
    raise InputError(f"{where} must look like tcp://host:8786, not {redact(address)!r}.")


def _with_counts(keys: Mapping[str, Any]) -> dict[str, Any]:
    """Read a quoted count as a number, as templates write it. Other digits, such as an account's, stay text."""
    counts = {name: int(keys[name]) for name in _COUNTS if re.fullmatch(r"\d{1,9}", str(keys.get(name)))}
    return {**keys, **counts}


def _check(path: str, keys: Mapping[str, Any]) -> None:
    """Refuse values of the wrong type, and keys that contradict each other."""
    for name, value in keys.items():
        kind = _TYPES[name]
        if not isinstance(value, kind) or (kind is int and (isinstance(value, bool) or value < 1)):
            raise InputError(f"{path}: {name} must be {_NOUNS.get(kind, 'a mapping of names to values')}.")
    places = [name for name in ("module", "address", "scheduler_file") if name in keys]
    to_start = [name for name in ("args", "kwargs", "scale", "adapt") if name in keys]
    problems = [
        (keys.get("version", 1) != 1, "version must be 1"),
        (("module" in keys) != ("class" in keys), "module and class go together"),
        (len(places) != 1, "give exactly one of module (with class), address and scheduler_file"),
        (to_start and "module" not in keys, f"{' and '.join(to_start)} can only go with module and class"),
        (not all(isinstance(name, str) for name in keys.get("config", {})), "the keys under config must be names"),
        ("scale" in keys and keys.get("adapt", False) is not False, "give scale or adapt, not both"),
    ]
    for problem, message in problems:
        if problem:
            raise InputError(f"{path}: {message}.")


def _manager(path: str, module: str, name: str) -> type:
    """Import the cluster manager's class."""
    try:
        members = vars(imported := import_module(module))
    except (ImportError, ValueError, TypeError) as error:
        raise InputError(f"{path}: cannot import the module {module!r}: {error}.") from None
    manager = getattr(imported, name, None)
    if not (isinstance(manager, type) and hasattr(manager, "close")):
        clusters = [member for member in members if member.endswith("Cluster")]
        hint = f" {nearest(name, clusters)}" if clusters else ""
        raise InputError(f"{path}: {module} has no cluster class {name!r}.{hint}")
    return manager


def _security(path: str, settings: Mapping[str, Any]) -> Security:
    """Build the TLS settings, and load their certificates now, while a failure can still name the file."""
    for name in settings:
        if name not in _SECURITY:
            raise InputError(f"{path}: unknown key {name!r} under security. {nearest(str(name), _SECURITY)}")
    files = {name: os.path.expanduser(str(settings[name])) for name in _TLS_FILES if name in settings}
    for name, file in files.items():
        if not os.path.isfile(file):
            shown = "" if "\n" in file else f" {file}"  # a pasted key must not reach a log
            raise InputError(f"{path}: {name} must name a file, and there is no file{shown}.")
    try:
        security = Security(**{**settings, **files})
        context = security.get_connection_args("client")["ssl_context"]  # loads the certificates
    except (OSError, ValueError, TypeError) as error:
        raise InputError(f"{path}: the settings under security do not work: {error}.") from None
    if context is None:
        raise InputError(f"{path}: security needs at least tls_ca_file and tls_client_cert.")
    return security
