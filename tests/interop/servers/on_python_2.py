"""A server on the Python SDK 2.x.

Usage: on_python_2.py stdio|http|stateless|sse PORT
"""

import sys

import features
from mcp.server.mcpserver import MCPServer

transport, port = sys.argv[1], int(sys.argv[2])

server = MCPServer("python")
server.tool()(features.add)
server.tool()(features.fail)
server.prompt()(features.review)
server.resource("note://canals")(features.note)

match transport:
    case "stdio":
        server.run("stdio")
    case "sse":
        server.run("sse", port=port)
    case "http" | "stateless":
        server.run("streamable-http", port=port, stateless_http=transport == "stateless")
