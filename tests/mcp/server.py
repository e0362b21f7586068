"""An MCP server over standard input and output. Its tool `run` evaluates Python, so a test can look round its zone."""

import json
import sys

TOOLS = [
    {"name": "add", "description": "Adds numbers", "inputSchema": {"type": "object"}},
    {"name": "run", "description": "Evaluates an expression", "inputSchema": {"type": "object"}},
    {"name": "get-weather.now", "description": "Tells the weather forecast", "inputSchema": {"type": "object"}},
]


def call(name, arguments):
    if name == "add":
        return f"sum={sum(arguments.values())}"
    if name == "run":
        modules = {module: __import__(module) for module in ["os", "time", "urllib.request"]}
        return str(eval(arguments["code"], {**modules, "urllib": modules["urllib.request"]}))
    return "sunny"


def result(method, params):
    if method == "initialize":
        capabilities = {"tools": {}, "resources": {}}
        info = {"name": "sums", "version": "1"}
        return {"protocolVersion": params["protocolVersion"], "capabilities": capabilities, "serverInfo": info}
    if method == "tools/call":
        try:
            return {"content": [{"type": "text", "text": call(params["name"], params.get("arguments", {}))}]}
        except OSError as error:
            return {"content": [{"type": "text", "text": f"failed: {error}"}], "isError": True}
    return {
        "tools/list": {"tools": TOOLS},
        "resources/list": {"resources": [{"uri": "memo://one", "name": "one"}]},
        "resources/read": {"contents": [{"uri": "memo://one", "text": "the memo"}]},
    }.get(method)


for line in sys.stdin:
    request = json.loads(line)
    if "id" in request:
        found = result(request["method"], request.get("params", {}))
        answer = {"result": found} if found else {"error": {"code": -32601, "message": "unknown"}}
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **answer}), flush=True)
