"""What the servers on every version of the Python SDK offer."""


def add(a: int, b: int) -> str:
    """Adds two numbers."""
    return f"The sum is {a + b}"


def fail() -> str:
    """Always fails."""
    raise ValueError("This tool always fails")


def review(code: str) -> str:
    """Asks for a review."""
    return f"Review {code}"


def note() -> str:
    """A fixed note."""
    return "A note on canals"
