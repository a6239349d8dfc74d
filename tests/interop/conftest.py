"""Guards every run, and holds the fixtures that several modules share."""

import os
import shutil
import socket
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness.browser import browser, new_page
from harness.gateway import serving
from harness.paths import NODE_MODULES, REPOSITORY
from harness.registry import registry

__all__ = ["browser", "new_page", "registry"]


def pytest_sessionstart() -> None:
    if "TRUNKLINE_BIN" not in os.environ or [name for _, name in socket.if_nameindex()] != ["lo"]:
        pytest.exit("Start these tests with tests/interop/run, which cuts them off from the network.", 2)


@pytest.fixture(scope="session")
def checkout(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The quickstart, in a folder where tests may write and npx finds its servers installed."""
    root = tmp_path_factory.mktemp("checkout")
    (root / "deploy").mkdir()
    (root / "docs").mkdir()
    shutil.copy(REPOSITORY / "deploy/quickstart.yaml", root / "deploy")
    (root / "node_modules").symlink_to(NODE_MODULES)
    return root


@pytest.fixture(scope="module")
def quickstart(checkout: Path) -> Iterator[str]:
    """The URL of a gateway that serves the quickstart."""
    with serving({}, [checkout / "deploy/quickstart.yaml"], ["files", "memory", "everything"]) as url:
        yield url
