"""Middleware that rejects other origins and keeps the page from loading remote resources."""

import re

from starlette.middleware import Middleware
from starlette.middleware.base import BaseHTTPMiddleware, RequestResponseEndpoint
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.requests import Request
from starlette.responses import Response

CONTENT_SECURITY_POLICY = "default-src 'self' 'unsafe-inline' 'unsafe-eval' data: blob:"
# Gradio's template names font and script hosts whatever the theme.
REMOTE_RESOURCE_PATTERN = re.compile(
    rb'<(?:link|script)\b[^>]*\b(?:href|src)="https?://(?!127\.0\.0\.1|localhost)[^>]*>(?:\s*</script>)?'
)


async def enforce_same_origin(request: Request, call_next: RequestResponseEndpoint) -> Response:
    server_origin = str(request.base_url).rstrip("/")
    if request.headers.get("origin", server_origin) != server_origin:
        return Response(f"the Origin header must be {server_origin}", 403)
    response = await call_next(request)
    if request.url.path == "/":
        body = b"".join([chunk async for chunk in response.body_iterator])  # type: ignore[attr-defined]
        body = REMOTE_RESOURCE_PATTERN.sub(b"", body)
        response = Response(body, response.status_code, media_type="text/html")
    response.headers["Content-Security-Policy"] = CONTENT_SECURITY_POLICY
    return response


MIDDLEWARE = [
    # Against DNS rebinding, in which another site's name resolves to this machine.
    Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"]),
    Middleware(BaseHTTPMiddleware, dispatch=enforce_same_origin),
]
