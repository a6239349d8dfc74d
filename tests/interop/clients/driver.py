"""What the clients on both major versions of the Python SDK share.

harness/client.py describes the line protocol by which a test drives them.
"""

import asyncio
import json
import sys
from collections.abc import Awaitable, Callable
from typing import Any

from mcp import types
from pydantic import BaseModel

URL, ERA = sys.argv[1:3]
ANSWERS = json.loads(sys.argv[3])

Operations = dict[str, Callable[..., Awaitable[object]]]


def as_sent(model: BaseModel) -> dict[str, Any]:
    return model.model_dump(mode="json", by_alias=True, exclude_none=True)


def write(**line: object) -> None:
    print(json.dumps(line, default=as_sent), flush=True)


def answer(kind: str, params: object) -> object:
    """Reports a question and gives the answer that the test has set for its kind."""
    write(event=kind, params=params)
    return ANSWERS[kind]


async def elicit(context: object, params: types.ElicitRequestParams) -> types.ElicitResult:
    return types.ElicitResult.model_validate(answer(params.mode, params))


async def sample(context: object, params: types.CreateMessageRequestParams) -> types.CreateMessageResult:
    return types.CreateMessageResult.model_validate(answer("sampling", params))


async def list_roots(context: object) -> types.ListRootsResult:
    return types.ListRootsResult.model_validate(answer("roots", {}))


async def log(params: types.LoggingMessageNotificationParams) -> None:
    write(event="log", params=params)


async def show_progress(progress: float, total: float | None, message: str | None) -> None:
    write(event="progress", params={"progress": progress, "total": total})


async def watch_updates(message: object) -> None:
    # 1.x wraps each notification in a root model.
    notification = getattr(message, "root", message)
    if isinstance(notification, types.ResourceUpdatedNotification):
        write(event="updated", params=notification.params)


CALLBACKS: dict[str, Any] = {
    "elicitation_callback": elicit,
    "sampling_callback": sample,
    "list_roots_callback": list_roots,
    "logging_callback": log,
    "message_handler": watch_updates,
}


async def serve(revision: object, operations: Operations) -> None:
    write(result={"revision": revision})
    while line := await asyncio.to_thread(sys.stdin.readline):
        request = json.loads(line)
        try:
            write(result=await operations[request["method"]](**request["params"]))
        except Exception as error:
            write(error=repr(error))
