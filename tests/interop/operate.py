"""An operator's two ways to a node: its admin API, held to its own OpenAPI document, and the command line."""

from __future__ import annotations

import json
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from typing import Any

import jsonschema

from client import wait_until
from mesh import FERRYMQ, HOST, Mesh, Node
from traffic import PATIENCE

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def fetch(node: Node, path: str, body: bytes | None = None, kind: str = "application/json") -> tuple[int, str]:
    request = urllib.request.Request(f"http://{HOST}:{node.admin}{path}", body, {"content-type": kind})
    try:
        with _direct.open(request, timeout=30) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as answer:
        return answer.code, answer.read().decode()


class Operator:
    def __init__(self, mesh: Mesh, name: str = "a") -> None:
        self.node = mesh.nodes[name]
        self.document = json.loads(fetch(self.node, "/api/v1/openapi.json")[1])

    def get(self, route: str, **query: Any) -> Any:
        declared = {parameter["name"] for parameter in self.document["paths"][f"/{route}"]["get"]["parameters"]}
        assert set(query) <= declared
        return self._checked("get", route, *fetch(self.node, f"/api/v1/{route}?{urllib.parse.urlencode(query)}"))

    def post(self, route: str, **body: Any) -> Any:
        self._validate(body, self.document["paths"][f"/{route}"]["post"]["requestBody"])
        return self._checked("post", route, *fetch(self.node, f"/api/v1/{route}", json.dumps(body).encode()))

    def _checked(self, method: str, route: str, status: int, text: str) -> Any:
        assert status == 200, text
        answer = json.loads(text)
        self._validate(answer, self.document["paths"][f"/{route}"][method]["responses"]["200"])
        return answer

    def _validate(self, value: Any, described: dict[str, Any]) -> None:
        schema = described["content"]["application/json"]["schema"] | {"components": self.document["components"]}
        jsonschema.validate(value, schema, jsonschema.Draft202012Validator)

    def await_mesh(self) -> None:
        wait_until(lambda: all(node["reachable"] for node in self.get("status")["nodes"]), PATIENCE, "all are linked")

    def attempt(self, *arguments: object, answer: str = "") -> subprocess.CompletedProcess[str]:
        command = [FERRYMQ, *map(str, arguments), "--admin", f"{HOST}:{self.node.admin}"]
        return subprocess.run(command, input=answer, capture_output=True, text=True, timeout=120, check=False)

    def run(self, *arguments: object) -> str:
        result = self.attempt(*arguments)
        assert result.returncode == 0, result.stderr
        return result.stdout
