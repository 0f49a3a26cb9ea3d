"""An agent with no framework: a loop around OpenAI's client. It knows nothing of tracing."""

import inspect
import json
from typing import Any

import shop
from openai import OpenAI

TOOLS = {tool.__name__: tool for tool in (shop.search, shop.get_price, shop.job_status)}
SCHEMAS = [
    {
        "type": "function",
        "function": {
            "name": name,
            "description": tool.__doc__,
            "parameters": {
                "type": "object",
                "properties": {
                    argument: {"type": "string"} for argument in inspect.signature(tool).parameters
                },
            },
        },
    }
    for name, tool in TOOLS.items()
]


def solve(client: OpenAI, task: str, stream: bool = False) -> str:
    messages: list[dict[str, Any]] = [{"role": "user", "content": task}]
    while True:
        reply = _ask_streaming(client, messages) if stream else _ask(client, messages)
        if not reply.get("tool_calls"):
            return reply["content"]
        messages.append(reply)
        for call in reply["tool_calls"]:
            try:
                result = TOOLS[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
            except LookupError as error:
                result = str(error)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})


def _ask(client: OpenAI, messages: list[dict[str, Any]]) -> dict[str, Any]:
    response = client.chat.completions.create(model="gpt-4o", messages=messages, tools=SCHEMAS)
    return response.choices[0].message.model_dump(exclude_none=True)


def _ask_streaming(client: OpenAI, messages: list[dict[str, Any]]) -> dict[str, Any]:
    chunks = client.chat.completions.create(
        model="gpt-4o",
        messages=messages,
        tools=SCHEMAS,
        stream=True,
        stream_options={"include_usage": True},  # without it, a stream reports no tokens
    )
    text, calls = "", {}
    for delta in (choice.delta for chunk in chunks for choice in chunk.choices):
        text += delta.content or ""
        for part in delta.tool_calls or ():
            function = {"name": part.function.name, "arguments": ""}
            call = calls.setdefault(part.index, {"id": part.id, "type": "function", "function": function})
            call["function"]["arguments"] += part.function.arguments or ""
    return {"role": "assistant", "content": text, "tool_calls": list(calls.values())}
