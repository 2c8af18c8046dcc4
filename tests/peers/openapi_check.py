"""Holds a collector to its OpenAPI description, and prints the routes that it asked.

openapi_check.py URL VALUES, where VALUES has an unusual value for each parameter, as JSON.
"""

import json
import sys
from typing import Any
from urllib.parse import urlencode, urljoin
from urllib.request import ProxyHandler, build_opener

import jsonschema
import openapi_spec_validator

# With these, each route has something to say.
USUAL = ["from", "to", "by", "function", "base_selector"]


def get(url: str) -> bytes:
    with build_opener(ProxyHandler({})).open(url) as response:
        return bytes(response.read())


def close(schema: Any) -> None:
    """The description allows for later fields. Today's answers may have none."""
    if isinstance(schema, dict):
        if "properties" in schema:
            schema["additionalProperties"] = False
        for part in schema.values():
            close(part)


def main(url: str, values: dict[str, str]) -> None:
    description = json.loads(get(url))
    openapi_spec_validator.validate(description)
    close(description)
    base = urljoin(url, description["servers"][0]["url"]).rstrip("/")
    for path, item in description["paths"].items():
        own = {it["name"]: it["in"] for it in item["get"]["parameters"]}
        route = base + path.format(**values) + "?"
        usual = {name: values[name] for name in USUAL if own.get(name) == "query"}
        every = {name: values[name] for name in own if own[name] == "query"}
        answers = [get(route + urlencode(it)) for it in [usual, every]]
        content = item["get"]["responses"]["200"]["content"]
        if "application/json" in content:
            schema = content["application/json"]["schema"]
            schema = schema | {"components": description["components"]}
            for answer in answers:
                jsonschema.validate(json.loads(answer), schema)
        if "from" in own:
            others = {
                name: values[name] for name in values if name not in [*own, "host"]
            }
            changed = get(route + urlencode(usual | others))
            assert changed == answers[0], f"{path} reads one of {list(others)}"
        print(path)


main(sys.argv[1], json.loads(sys.argv[2]))
