"""A MinIO server with one bucket, and a look into it that does not go through the gateway."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

from harness.paths import INTEROP
from harness.process import Process, run, unused_port

BUCKET = "spills"
KEY_ID = "interop-key-id"
SECRET_KEY = "interop-secret-key"


class Minio:
    def __init__(self, process: Process, port: int, folder: Path) -> None:
        self.process = process
        self._endpoint = f"http://127.0.0.1:{port}"
        self._folder = folder

    def variables(self) -> dict[str, str]:
        """With an endpoint and keys, a client never looks for instance metadata."""
        return {
            "AWS_ENDPOINT_URL": self._endpoint,
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
        }

    def _curl(self, method: str, path: str, body: str) -> list[str]:
        return [
            *("curl", "--silent", "--show-error", "--fail-with-body", "--request", method),
            *("--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{KEY_ID}:{SECRET_KEY}"),
            *("--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "--header", "Content-Type: text/plain"),
            *("--data-raw", body, f"{self._endpoint}/{BUCKET}{path}"),
        ]

    def make_bucket(self) -> bool:
        return run(self._curl("PUT", "", ""), self._folder).returncode == 0

    def request(self, method: str, path: str, body: str = "") -> str:
        answer = run(self._curl(method, path, body), self._folder)
        assert answer.returncode == 0, answer.stdout
        return answer.stdout

    def values(self, method: str, path: str, element: str) -> list[str]:
        """The text of each such element in the answer."""
        answer = ElementTree.fromstring(self.request(method, path))
        return [found.text or "" for found in answer.iterfind(f".//{{*}}{element}")]

    def names(self) -> list[str]:
        return self.values("GET", "?list-type=2", "Key")

    def open_uploads(self, key: str) -> list[str]:
        """MinIO lists them only for a whole key."""
        return self.values("GET", f"?prefix={key.replace('/', '%2F')}&uploads=", "UploadId")


@contextmanager
def running(folder: Path) -> Iterator[Minio]:
    port = unused_port()
    settings = {
        "MINIO_ROOT_USER": KEY_ID,
        "MINIO_ROOT_PASSWORD": SECRET_KEY,
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_BROWSER": "off",
        # Otherwise it refuses a folder on the system's own disk.
        "MINIO_CI_CD": "on",
    }
    program = INTEROP / ".cache/minio/bin/minio"
    with Process([program, "server", "--address", f"127.0.0.1:{port}", folder / "disk"], settings) as process:
        minio = Minio(process, port, folder)
        process.wait_until("the bucket to be made", minio.make_bucket)
        yield minio
