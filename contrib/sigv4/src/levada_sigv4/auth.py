"""`auth: {type: sigv4}`."""

from collections.abc import Generator
from urllib.parse import parse_qsl, quote, urlencode

import httpx
from attrs import frozen
from botocore.auth import S3SigV4Auth, SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials

from levada.contract import Auth, Context
from levada.hooks import hookimpl
from levada.options import option
from levada.secrets import Secret

# A proxy may rewrite these on the way.
_UNSIGNED = ("accept-encoding", "connection", "content-length")


@frozen
class SigV4(Auth):
    """AWS Signature Version 4, as API Gateway, OpenSearch and other AWS services ask for."""

    access_key: Secret = option(help="The access key's id.")
    secret_key: Secret = option(help="The access key's secret.")
    session_token: Secret | None = option(None, help="The token of temporary credentials.")
    region: str = option(help="The service's region, such as `eu-west-1`.")
    service: str = option("execute-api", help="The service's signing name, such as `es` or `s3`.")

    def flow(
        self, context: Context, request: httpx.Request
    ) -> Generator[httpx.Request, httpx.Response, None]:
        request.url = _canonical(request.url)
        signed = AWSRequest(request.method, str(request.url), data=request.read())
        for name, value in request.headers.multi_items():
            if name not in _UNSIGNED:
                signed.headers[name] = value  # Adds to a repeated header.
        keys = (self.access_key, self.secret_key, self.session_token)
        credentials = Credentials(*(key and key.reveal().strip() for key in keys))
        signer = S3SigV4Auth if self.service == "s3" else SigV4Auth
        signer(credentials, self.service, self.region).add_auth(signed)
        for name in ("Authorization", "X-Amz-Content-SHA256", "X-Amz-Date", "X-Amz-Security-Token"):
            if name in signed.headers:
                request.headers[name] = signed.headers[name]
        if "Date" in signed.headers:  # The signer moves the time there if the step sets one.
            request.headers["Date"] = signed.headers["Date"]
        yield request


def _canonical(url: httpx.URL) -> httpx.URL:
    """botocore signs a query as it is spelt, and AWS checks it in this spelling."""
    pairs = parse_qsl(url.query.decode(), keep_blank_values=True, encoding="latin-1")
    return url.copy_with(
        query=urlencode(pairs, quote_via=quote, encoding="latin-1").encode() or None
    )


@hookimpl
def levada_auths() -> dict[str, type[Auth]]:
    return {"sigv4": SigV4}
