"""Tell a store's outage from a wrong path or wrong credentials, and report either in one message."""

import errno
import re
import socket
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NoReturn

from samplegd.common.redaction import redact
from samplegd.errors import InputError, RunError

# The stores' clients share no base class, and are optional, so their network errors are known by their names.
_NETWORK_ERROR = re.compile("Connect|Timeout|Payload|Incomplete|ResponseStreaming|ServiceRe|error_temp|EOFError")
_DEVICE_ERRORS = {
    errno.EIO, errno.ENOSPC, errno.EDQUOT, errno.ESTALE, errno.ENOTCONN,
    errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTDOWN, errno.EHOSTUNREACH,
}  # fmt: skip


@contextmanager
def reported(kind: type[Exception], what: str, storage_options: Mapping[str, Any] | None = None) -> Iterator[None]:
    """Raise a file system's failure as `kind`. An outage is always a `RunError`, and a denial an `InputError`."""
    try:
        yield
    except Exception as error:
        if type(error).__module__ == InputError.__module__:
            raise
        message = redact(f"{what}: {reason(error)}.", storage_options)
        denied = isinstance(error, PermissionError) or _http_status(error) in (400, 401, 403)  # 400: a bad token
        kind = RunError if is_outage(error) else InputError if denied else kind
        raise_unchained(kind(message))


def raise_unchained(error: Exception) -> NoReturn:
    """Raise with no link to the error being handled, which `from None` only hides.

    That one may quote a signed URL, and may not survive pickling, whereupon Dask would lose the type of ours.
    """
    try:
        raise error
    finally:
        error.__context__ = None


def is_outage(error: BaseException) -> bool:
    """Say whether the store, the network or the disk failed, so that the same request may succeed later."""
    causes = _causes(error)
    if status := _http_status(error):
        return status >= 500 or status in (408, 429) or isinstance(error, TimeoutError)
    for cause in causes:
        if isinstance(cause, socket.gaierror | ssl.SSLCertVerificationError):  # a wrong host, unless DNS is down
            return cause.errno == socket.EAI_AGAIN
    names = " ".join(kind.__name__ for cause in causes for kind in type(cause).__mro__)
    return bool(_NETWORK_ERROR.search(names)) or any(getattr(c, "errno", None) in _DEVICE_ERRORS for c in causes)


def is_missing(error: BaseException) -> bool:
    """Say whether there is no such file. fsspec's HTTP and FTP drivers raise `FileNotFoundError` for any failure."""
    absent = isinstance(error, FileNotFoundError | NotADirectoryError)
    return absent and _http_status(error) in (None, 404) and not is_outage(error)


def reason(error: BaseException) -> str:
    """Return the failure in one line, without credentials."""
    if isinstance(error, FileNotFoundError) and not is_missing(error):
        error = error.__cause__ or error
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return redact(text).splitlines()[0].rstrip(".")


def _causes(error: BaseException | None) -> list[BaseException]:
    chain: list[BaseException] = []
    while error is not None and error not in chain:
        chain.append(error)
        # Clients wrap errors without `from`. The context of a built-in error may be just what our caller was handling.
        error = error.__cause__ or (None if type(error).__module__ == "builtins" else error.__context__)
    return chain


def _http_status(error: BaseException) -> int | None:
    """Return the status of the reply behind `error`, wherever botocore, aiohttp, requests, Azure or gcsfs has it."""
    for cause in _causes(error):
        if type(cause).__module__ == "aiohttp.http_exceptions":  # it gives a reply that is cut short the code 400
            continue
        response = getattr(cause, "response", None)
        if isinstance(response, dict):
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        else:
            places = ((cause, "status"), (response, "status_code"), (cause, "code"))
            status = next(filter(None, (getattr(holder, name, None) for holder, name in places)), None)
        if isinstance(status, int) and status >= 300:
            return status
    return None
