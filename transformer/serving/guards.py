"""Who is answered: this machine's programs, or whoever has the key, but never another web page."""

import hmac
import os
import re
from ipaddress import ip_address

from starlette.requests import Request

from .errors import Refusal

KEY_VARIABLE = "FWMATRIX_API_KEY"
NEEDS_KEY = f"needs a key; give api_key=, or set {KEY_VARIABLE}"
_HOST = re.compile(r"(?:\[(.*)\]|([^:]*))(?::\d*)?")


def chosen_key(given: str | None) -> str | None:
    key = (os.environ.get(KEY_VARIABLE) or None) if given is None else given
    if key is not None and not re.fullmatch(r"[!-~]+", key):
        raise ValueError("a key must be ASCII letters, digits or punctuation, with no space")
    return key


def is_loopback(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def check_access(request: Request, key: str | None, is_public: bool) -> None:
    """A route that `is_public` needs no key, and another page may link to it."""
    if key is None:
        _check_is_local(request)
    if not (is_public and request.headers.get("sec-fetch-mode") == "navigate"):
        _check_origin(request)
    if key is not None and not is_public:
        _check_key(request, key)


def _check_is_local(request: Request) -> None:
    """A web page can point its own name at 127.0.0.1, but its requests still bear that name."""
    address, port = request.scope.get("server") or (None, None)  # a Unix socket has no port
    host = _HOST.fullmatch(request.headers.get("host", ""))
    if not (host and is_loopback(host[1] or host[2] or "")):
        raise Refusal(403, f"a Host other than localhost or a loopback address {NEEDS_KEY}")
    if port is not None and not is_loopback(address or ""):
        raise Refusal(403, f"an address other than the loopback one {NEEDS_KEY}")


def _check_origin(request: Request) -> None:
    """Browsers set both headers themselves. The first also holds behind a proxy that changes Host,
    but they send it only to HTTPS and to localhost."""
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site is not None:
        is_own = site in ("same-origin", "none")
    else:
        is_own = origin is None or origin.partition("://")[2] == request.headers.get("host")
    if not is_own:
        raise Refusal(403, "this server answers no other web page's requests")


def _check_key(request: Request, key: str) -> None:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), key.encode()):
        raise Refusal(
            401, "the key is missing or wrong; send the header Authorization: Bearer KEY",
            code="invalid_api_key", headers={"www-authenticate": "Bearer"},
        )  # fmt: skip
