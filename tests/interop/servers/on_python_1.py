"""A server on any 1.x version of the Python SDK.

Usage: on_python_1.py stdio|http|stateless|sse|ws PORT
"""

import sys

import features
import uvicorn
from mcp.server.fastmcp import FastMCP
from starlette.types import Receive, Scope, Send

transport, port = sys.argv[1], int(sys.argv[2])

if transport == "stateless":
    server = FastMCP("python", host="127.0.0.1", port=port, stateless_http=True)
else:
    server = FastMCP("python", host="127.0.0.1", port=port)
server.tool()(features.add)
server.tool()(features.fail)
server.prompt()(features.review)
server.resource("note://canals")(features.note)


async def over_websocket(scope: Scope, receive: Receive, send: Send) -> None:
    from mcp.server.websocket import websocket_server

    # The SDK ships this transport for its low-level server alone.
    inner = server._mcp_server
    async with websocket_server(scope, receive, send) as (incoming, outgoing):
        await inner.run(incoming, outgoing, inner.create_initialization_options())


match transport:
    case "stdio":
        server.run("stdio")
    case "sse":
        server.run("sse")
    case "http" | "stateless":
        server.run("streamable-http")
    case "ws":
        uvicorn.run(over_websocket, port=port, lifespan="off")
