"""Checks a Signature Version 4 as a server would, without the library that made it."""

import hashlib
import hmac
import re
from urllib.parse import quote


def is_signed(request, secret_key):
    pattern = r"AWS4-HMAC-SHA256 Credential=[^/]+/(\S+), SignedHeaders=(\S+), Signature=(\w+)"
    if not (found := re.fullmatch(pattern, request.headers.get("Authorization", ""))):
        return False
    scope, names, signature = found.groups()
    path = request.url.raw_path.decode().partition("?")[0]
    pairs = sorted(
        (quote(k, safe=""), quote(v, safe="")) for k, v in request.url.params.multi_items()
    )
    canonical = [
        request.method,
        path if "/s3/" in scope else quote(path),
        "&".join(map("=".join, pairs)),
        *(f"{name}:{','.join(request.headers.get_list(name))}" for name in names.split(";")),
        "",
        names,
        hashlib.sha256(request.content).hexdigest(),
    ]
    digest = hashlib.sha256("\n".join(canonical).encode()).hexdigest()
    text = "\n".join(["AWS4-HMAC-SHA256", request.headers["X-Amz-Date"], scope, digest])
    key = f"AWS4{secret_key}".encode()
    for part in (*scope.split("/"), text):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex() == signature
