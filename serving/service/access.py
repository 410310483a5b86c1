"""Who may call: the holder of the token, or without one, programs on this machine."""

import hmac
import ipaddress
from urllib.parse import urlsplit

from aiohttp import web

from afra.schemas.errors import InputError

MIN_TOKEN = 16  # characters


def check_address(host: str, token: str | None) -> None:
    if token and not (len(token) >= MIN_TOKEN and token.isascii() and token.isprintable() and " " not in token):
        raise InputError(
            f"the token needs {MIN_TOKEN} or more ASCII characters and no space: try `openssl rand -hex 16`"
        )
    if not token and not _is_loopback(host):
        raise InputError(
            f"on {host}, other machines could read and change customers' data: set AFRA_TOKEN to a secret, such as"
            " that of `openssl rand -hex 16`, and send it as `Authorization: Bearer <token>`"
        )


def refusal(request: web.Request, token: str | None, holds_customers: bool) -> tuple[int, str] | None:
    """The status and message for a call that may not be made."""
    if token:
        scheme, _, given = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() == "bearer" and hmac.compare_digest(given.encode(errors="replace"), token.encode()):
            return None
        return 401, "this call needs the header `Authorization: Bearer <token>`"
    if not holds_customers:
        return None
    # A browser on this machine would send any site's calls here, even under a name that the site points at loopback.
    host, origin = request.headers.get("Host", "localhost"), request.headers.get("Origin")
    if not _is_loopback(_host_name(host)) or (origin and origin.partition("://")[2] != host):
        return 403, "without a token, this call is taken only at a loopback address, and from no other site's page"
    return None


def _host_name(host: str) -> str:
    try:
        return urlsplit(f"//{host}").hostname or ""
    except ValueError:
        return ""


def _is_loopback(host: str) -> bool:
    """Other names are not looked up: what they stand for can change."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
