"""Holds requests and replies, from the JSON file that is named, to the types of the official SDKs.

The SDKs check nothing themselves: a request's types are TypedDicts, and a reply is built without validation.
"""

import collections.abc
import json
import sys
import types
import typing
from pathlib import Path
from typing import Any

import anthropic.types
import openai.types.chat
import openai.types.responses
import pydantic
import typing_extensions
from anthropic.types.message_create_params import MessageCreateParams
from openai.types.chat.completion_create_params import CompletionCreateParams
from openai.types.responses.response_create_params import ResponseCreateParams


class OpenAiErrorResponse(pydantic.BaseModel):
    error: openai.types.ErrorObject


class Ping(pydantic.BaseModel):
    """Anthropic's SDK skips these events, and so has no type for them."""

    type: typing.Literal["ping"]


TYPES: dict[str, dict[str, Any]] = {
    "messages": {
        "request": MessageCreateParams,
        "body": anthropic.types.Message,
        "events": list[
            anthropic.types.RawMessageStreamEvent | anthropic.types.ErrorResponse | Ping
        ],
        "error": anthropic.types.ErrorResponse,
    },
    "chat": {
        "request": CompletionCreateParams,
        "body": openai.types.chat.ChatCompletion,
        "events": list[openai.types.chat.ChatCompletionChunk | OpenAiErrorResponse],
        "error": OpenAiErrorResponse,
    },
    "responses": {
        "request": ResponseCreateParams,
        "body": openai.types.responses.Response,
        "events": list[openai.types.responses.ResponseStreamEvent],
        "error": OpenAiErrorResponse,
    },
}
# Other servers add this to chat, and it is sent back only to one that gave it.
EXTENSIONS = {"reasoning_content"}


def is_required(hint: Any) -> bool:
    origin: Any = typing.get_origin(hint)
    return origin is typing_extensions.Required


def fields_of(kind: Any) -> dict[str, tuple[Any, bool]] | None:
    """Each field's type and whether it is required, if `kind` describes an object."""
    if typing_extensions.is_typeddict(kind):
        hints = typing_extensions.get_type_hints(kind, include_extras=True)
        return {name: (hint, is_required(hint)) for name, hint in hints.items()}
    if isinstance(kind, type) and issubclass(kind, pydantic.BaseModel):
        return {
            field.alias or name: (field.annotation, field.is_required())
            for name, field in kind.model_fields.items()
        }
    return None


def mistakes(value: Any, kind: Any, path: str) -> list[str]:
    origin = typing.get_origin(kind)
    arguments = typing.get_args(kind)
    wrong = [f"{path}: {value!r:.80} is no {kind!r:.200}"]
    if kind in (object, Any):
        return []
    if isinstance(kind, typing_extensions.TypeAliasType):
        return mistakes(value, kind.__value__, path)
    if origin in (typing.Annotated, typing_extensions.Required):
        return mistakes(value, arguments[0], path)
    if origin in (typing.Union, types.UnionType):
        each = [mistakes(value, member, path) for member in arguments]
        # The member that the value comes nearest to says most.
        return min(
            each,
            key=lambda found: (
                any(f"{path}.type:" in it or f"{path}:" in it for it in found),
                len(found),
            ),
        )
    if origin is typing.Literal:
        return [] if value in arguments else wrong
    if origin is dict:
        if not isinstance(value, dict):
            return wrong
        return [
            it
            for name, item in value.items()
            for it in mistakes(item, arguments[1], f"{path}.{name}")
        ]
    if origin in (list, collections.abc.Iterable, collections.abc.Sequence):
        if not isinstance(value, list):
            return wrong
        return [
            it
            for place, item in enumerate(value)
            for it in mistakes(item, arguments[0], f"{path}[{place}]")
        ]
    fields = fields_of(kind)
    if fields is None:
        return [] if type(value) is kind or (kind is float and type(value) is int) else wrong
    if not isinstance(value, dict):
        return wrong
    found = [
        f"{path}.{name}: missing"
        for name, (_, required) in fields.items()
        if required and name not in value
    ]
    for name, item in value.items():
        if name in fields:
            found += mistakes(item, fields[name][0], f"{path}.{name}")
        elif name not in EXTENSIONS:
            found.append(f"{path}.{name}: unknown")
    return found


def main(file: str) -> None:
    found = []
    for exchange in json.loads(Path(file).read_text()):
        api = exchange["api"]
        documents = [("request", request) for request in exchange["requests"]]
        documents += [item for reply in exchange["replies"] for item in reply.items()]
        for name, document in documents:
            found += mistakes(document, TYPES[api][name], f"{api} {name}")
        # A checker that accepted anything would prove nothing.
        damages: list[dict[str, Any]] = [
            {"model": 1},
            {"no_such_field": 1},
            {"tools": [{"name": []}]},
        ]
        for damage in damages:
            assert mistakes(exchange["requests"][0] | damage, TYPES[api]["request"], api), damage
    if found:
        sys.exit("\n".join(sorted(set(found))))


if __name__ == "__main__":
    main(sys.argv[1])
