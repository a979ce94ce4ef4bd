"""Holds the replies that tests get to the API's description."""

import json
import re
from typing import Any

from jsonschema import Draft202012Validator

from support import host
from support.api import Response

JSON = "application/json"


def _merge(whole: dict[str, Any], part: dict[str, Any]) -> None:
    for key, value in part.items():
        if isinstance(value, dict):
            _merge(whole.setdefault(key, {}), value)
        else:
            whole[key] = value


class Description:
    """`faults` maps each place where a reply and the description differ to one example."""

    def __init__(self) -> None:
        self.document: dict[str, Any] = {}
        for part in host.ROOT.glob("src/api/openapi/*.json"):
            _merge(self.document, json.loads(part.read_text()))
        self.faults: dict[str, str] = {}
        self._validators: dict[str, Draft202012Validator] = {}
        # What comes through a proxy is the guest's.
        self._routes = {
            route: re.compile(re.sub(r"{\w+}", "[^/:]+", route))
            for route in self.document["paths"]
            if "/proxy" not in route
        }

    def check(self, method: str, target: str, response: Response) -> None:
        """Passes over what has no described route, such as E2B's API."""
        path = re.sub(r"^/api(?=/v1/)", "", target.partition("?")[0])
        for route, pattern in self._routes.items():
            operation = pattern.fullmatch(path) and self.document["paths"][route].get(
                method.lower()
            )
            if operation:
                self._check(f"{method} {route} {response.status}", operation["responses"], response)

    def _check(self, name: str, answers: dict[str, Any], response: Response) -> None:
        answer = answers.get(str(response.status), response.status >= 400 and answers["default"])
        if not answer:
            self.faults[name] = "this status is not described"
            return
        if not response.body or response.headers.get_content_type() != JSON:
            return
        if reference := answer.get("$ref"):
            answer = self.document["components"]["responses"][reference.rpartition("/")[2]]
        if not (schema := answer.get("content", {}).get(JSON, {}).get("schema")):
            self.faults[name] = "its JSON has no schema"
            return
        if name not in self._validators:
            components = {"components": self.document["components"]}
            self._validators[name] = Draft202012Validator(schema | components)
        for error in self._validators[name].iter_errors(response.json):
            place = re.sub(r"\[\d+]", "[]", error.json_path)
            self.faults[f"{name} {place} ({error.validator})"] = error.message[:300]
