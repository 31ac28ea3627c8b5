"""Keep credentials out of logs, messages and records."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

# `user:password@`, where the password may hold a slash but is not a port; or a bare token before a web host.
_USER = re.compile(r"(?<=://)[^/\s:@]*:(?!\d+/)\S*@|(?:(?<=http://)|(?<=https://))[^/\s]+@")
# Any query of a web URL. Elsewhere a `?` with no `name=` after it is a glob. `url: /` is how urllib3 quotes a request.
_QUERY = re.compile(r"(https?://[^?\n]*|(?:://|url: /)[^?\n]*(?=\?[^\s/=]+=))\?\S*[^\s'\",.:)]")
_SECRET_NAME = re.compile("key|secret|token|pass|credential|connection_string|auth|sas", re.IGNORECASE)


def redact(text: str, storage_options: Mapping[str, Any] | None = None) -> str:
    """Return a URL, or a message that quotes some, without passwords, signed queries or the options' secrets."""
    for secret in _secrets(storage_options or {}):
        text = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", "***", text)
    return _QUERY.sub(r"\1?***", _USER.sub("***@", text))


def _secrets(options: Mapping[str, Any]) -> Iterator[str]:
    for name, value in options.items():
        if isinstance(value, Mapping):
            yield from _secrets(value)
        elif isinstance(value, str) and value and _SECRET_NAME.search(str(name)):
            yield value
