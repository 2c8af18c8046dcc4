"""Calls tools through the official client of MCP, and prints as JSON what it got.

mcp_client.py MODE CALLS URL TOKEN
mcp_client.py MODE CALLS PROGRAM ARGUMENT...
"""

import asyncio
import json
import sys
from typing import Any

import jsonschema
from mcp import Client, MCPError, StdioServerParameters
from mcp.client.oauth import BearerAuth
from mcp.types import TextContent


async def call(client: Client, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
    try:
        result = await client.call_tool(name, arguments)
    except MCPError as error:
        return {"failed": True, "text": str(error)}
    [content] = result.content
    assert isinstance(content, TextContent)
    return {"failed": result.is_error, "text": content.text}


async def main(mode: str, calls: str, server: str, *rest: str) -> None:
    if server.startswith("http://"):
        client = Client(server, mode=mode, auth=BearerAuth(rest[0]))
    else:
        client = Client(
            StdioServerParameters(command=server, args=list(rest)), mode=mode
        )
    async with client:
        tools = (await client.list_tools()).tools
        for tool in tools:
            jsonschema.Draft202012Validator.check_schema(tool.input_schema)
            assert tool.annotations and tool.annotations.read_only_hint
        report = {
            "version": client.protocol_version,
            "tools": [tool.name for tool in tools],
            "answers": [await call(client, *each) for each in json.loads(calls)],
        }
    print(json.dumps(report))


asyncio.run(main(*sys.argv[1:]))
