"""A server for each protocol on loopback, with a bucket `lake`, and its bare SDK beside it."""

import base64
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

AZURITE = Path(__file__).parents[2] / ".tools/node_modules/.bin/azurite-blob"
AZURITE_HINT = "Azurite is missing: npm install --prefix .tools --ignore-scripts azurite@3.35.0"
AZURE_KEY = base64.b64encode(b"dummy key for loopback only").decode()
MOTO = """
import logging, sys
from moto.moto_server.werkzeug_app import create_backend_app
from werkzeug.serving import make_server
logging.disable()
make_server("127.0.0.1", int(sys.argv[1]), create_backend_app("s3"), threaded=True).serve_forever()
"""


class S3:
    scheme = "s3"
    credentials = {"access_key": "dummy-id", "secret_key": "dummy-secret", "region": "us-east-1"}
    path = ""

    @staticmethod
    def command(port, page_size):
        return [sys.executable, "-c", MOTO, port], {"MOTO_S3_DEFAULT_MAX_KEYS": page_size}

    def __init__(self, endpoint):
        import boto3

        keys = {"aws_access_key_id": "dummy-id", "aws_secret_access_key": "dummy-secret"}
        self.sdk = boto3.client("s3", "us-east-1", endpoint_url=endpoint, **keys)

    def prepare(self):
        self.sdk.create_bucket(Bucket="lake")

    def put(self, key, file):
        return self.sdk.put_object(Bucket="lake", Key=key, Body=file)["ETag"]

    def get(self, key, file):
        file.writelines(self.sdk.get_object(Bucket="lake", Key=key)["Body"].iter_chunks(1 << 20))

    def keys(self, prefix):
        pages = self.sdk.get_paginator("list_objects_v2").paginate(Bucket="lake", Prefix=prefix)
        return [found["Key"] for page in pages for found in page.get("Contents", ())]


class Gcs:
    scheme = "gs"
    credentials = {"token": "dummy-token"}
    path = ""

    @staticmethod
    def command(port, page_size):
        return [sys.executable, Path(__file__).with_name("gcs_server.py"), port, page_size], {}

    def __init__(self, endpoint):
        from google.cloud.storage import Client
        from google.oauth2.credentials import Credentials

        client = Client(None, Credentials("dummy-token"), client_options={"api_endpoint": endpoint})
        self.sdk = client.bucket("lake")

    def prepare(self):
        pass

    def put(self, key, file):
        blob, size = self.sdk.blob(key), file.seek(0, os.SEEK_END)
        blob.upload_from_file(file, rewind=True, size=size, checksum="md5")
        return blob.etag

    def get(self, key, file):
        self.sdk.blob(key).download_to_file(file, checksum=None)

    def keys(self, prefix):
        return [blob.name for blob in self.sdk.list_blobs(prefix=prefix)]


class Azure:
    scheme = "az"
    credentials = {"account": "dummy", "access_key": AZURE_KEY}
    path = "/dummy"

    @staticmethod
    def command(port, page_size):
        quiet = ["--disableTelemetry", "--silent", "--skipApiVersionCheck"]
        command = [AZURITE, "--blobHost", "127.0.0.1", "--blobPort", port, *quiet]
        return command, {"AZURITE_ACCOUNTS": f"dummy:{AZURE_KEY}"}

    def __init__(self, endpoint):
        from azure.storage.blob import ContainerClient

        key = {"account_name": "dummy", "account_key": AZURE_KEY}
        self.sdk = ContainerClient(endpoint, "lake", key)

    def prepare(self):
        self.sdk.create_container()

    def put(self, key, file):
        return self.sdk.get_blob_client(key).upload_blob(file, overwrite=True)["etag"]

    def get(self, key, file):
        self.sdk.download_blob(key).readinto(file)

    def keys(self, prefix):
        return [blob.name for blob in self.sdk.list_blobs(prefix)]


PROVIDERS = {provider.scheme: provider for provider in (S3, Gcs, Azure)}


@contextmanager
def serving(provider, page_size=1000):
    """Yields the port."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command, env = provider.command(str(port), str(page_size))
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(
            command, cwd=folder, env=os.environ | env, stdout=subprocess.DEVNULL
        ) as server,
    ):
        try:
            while not _listens(port):
                assert server.poll() is None, f"the {provider.scheme} server did not start"
                time.sleep(0.05)
            provider(f"http://127.0.0.1:{port}{provider.path}").prepare()
            yield port
        finally:
            server.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
