"""A client on the Python SDK 1.x, which knows the legacy era only."""

import asyncio
from functools import partial
from typing import Any

from driver import CALLBACKS, URL, serve, show_progress, write
from mcp import ClientSession, types
from mcp.client.streamable_http import streamable_http_client


async def call_tool_as_task(session: ClientSession, name: str, arguments: dict[str, Any]) -> object:
    created = await session.experimental.call_tool_as_task(name, arguments)
    write(event="task", params=created.task)
    return await session.experimental.get_task_result(created.task.taskId, types.CallToolResult)


async def main() -> None:
    async with (
        streamable_http_client(URL) as (incoming, outgoing, _),
        ClientSession(incoming, outgoing, **CALLBACKS) as session,
    ):
        opened = await session.initialize()
        if opened.capabilities.logging is not None:
            await session.set_logging_level("debug")
        await serve(
            opened.protocolVersion,
            {
                "list_tools": session.list_tools,
                "call_tool": partial(session.call_tool, progress_callback=show_progress),
                "call_tool_as_task": partial(call_tool_as_task, session),
                "list_prompts": session.list_prompts,
                "get_prompt": session.get_prompt,
                "list_resources": session.list_resources,
                "list_templates": session.list_resource_templates,
                "read_resource": session.read_resource,
                "complete": session.complete,
                "subscribe": session.subscribe_resource,
            },
        )


asyncio.run(main())
