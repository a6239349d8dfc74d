"""Where the tests' own files and the installed programs are."""

from pathlib import Path

INTEROP = Path(__file__).resolve().parent.parent
REPOSITORY = INTEROP.parent.parent
NODE_MODULES = INTEROP / "node_modules"
WHEELS = INTEROP / ".cache/wheels"


def npm_program(name: str) -> Path:
    return NODE_MODULES / ".bin" / name


def python_with(requirements: str) -> Path:
    """The interpreter that has the packages of requirements/<requirements>.txt."""
    return INTEROP / ".cache" / requirements / "bin" / "python"


def deployment_program(name: str) -> Path:
    """Such as helm, kube-apiserver or docker-compose."""
    return INTEROP / ".cache/deployment/bin" / name
