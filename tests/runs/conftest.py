"""An S3 server on loopback that counts what it sends and fails on demand."""

import logging
import os
import threading
import uuid
from collections import Counter
from types import SimpleNamespace

import fsspec
import pytest

from neural_coherence import _urls


@pytest.fixture(scope="module")
def server():
    """No client may look for credentials, or for an endpoint, anywhere else."""
    seen = SimpleNamespace(sent=Counter(), failures=Counter(), keys=set())
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in {
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_ACCESS_KEY_ID": "testing",
            "AWS_SECRET_ACCESS_KEY": "testing",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "BOTO_CONFIG": os.devnull,
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        from moto.server import DomainDispatcherApplication, create_backend_app
        from werkzeug.serving import make_server

        moto = DomainDispatcherApplication(lambda service: create_backend_app("s3"))

        def application(request, respond):
            name, method = request["PATH_INFO"].rpartition("/")[2], request["REQUEST_METHOD"]
            seen.keys.add(request.get("HTTP_AUTHORIZATION", "").partition("=")[2].partition("/")[0])
            if seen.failures[method, name]:
                seen.failures[method, name] -= 1
                request["wsgi.input"].read(int(request.get("CONTENT_LENGTH") or 0))
                respond("400 Bad Request", [])
                return [b"<Error><Code>Unlucky</Code><Message>The line dropped</Message></Error>"]
            body = b"".join(moto(request, respond))
            seen.sent[name] += len(body)
            return [body]

        logging.getLogger("werkzeug").setLevel(logging.ERROR)
        listening = make_server("127.0.0.1", 0, application, threaded=True)
        seen.endpoint = f"http://127.0.0.1:{listening.server_port}"
        patch.setenv("AWS_ENDPOINT_URL", seen.endpoint)
        patch.setitem(fsspec.config.conf, "s3", {"endpoint_url": seen.endpoint})
        patch.setattr("s3fs.S3FileSystem.retries", 1)
        patch.setattr(_urls, "PAUSES", (0, 0))
        threading.Thread(target=listening.serve_forever, daemon=True).start()
        yield seen
        listening.shutdown()


@pytest.fixture
def bucket(server):
    """`put` uploads a folder's content under a prefix, and returns its URL."""
    files, name = fsspec.filesystem("s3", use_listings_cache=False), uuid.uuid4().hex
    files.mkdir(name)
    server.sent.clear()
    server.failures.clear()

    def put(folder, prefix="run"):
        files.put(f"{folder}/", f"{name}/{prefix}/", recursive=True)
        return f"s3://{name}/{prefix}"

    return SimpleNamespace(url=f"s3://{name}", files=files, put=put, **vars(server))
