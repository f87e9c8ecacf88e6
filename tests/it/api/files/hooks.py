"""Steers schemathesis towards what the lab holds, and says which refusals are right."""

import json
import os
import re
import zlib
from collections import Counter
from typing import Any

import schemathesis
from schemathesis import Case, HookContext, Response
from schemathesis.core.failures import Failure
from schemathesis.openapi.checks import RejectedPositiveData

LAB = json.loads(os.environ["LAB"])
NODES = ["web-1", "db-1", "spare", "guest", "52:54:00:00:00:04"]
SSH_KEY = (
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIEdpQGmwQ3dDNfRaMlWkXs1FsqPSYRTgSrVFKBlZsXkT"
)
# What exists, for the one variable part of a path that starts so.
PARTS = {
    "/v1/nodes/": NODES,
    "/v1/why/": NODES,
    "/v1/clusters/": ["shop", "idle", "empty"],
    "/v1/images/": ["arm"],
    "/v1/racks/": ["dc1"],
    "/v1/secrets/": ["one", "two"],
    "/v1/site/nodes/": ["own-1"],
    "/v1/site/roles/": ["own-1"],
    "/v1/tokens/": [LAB["spare_token"]],
}
# How a refusal begins if the body, the path or the query could not be read.
UNREADABLE = ("the request's body is wrong", "Invalid URL", "this route takes no query")
# Text that fits its pattern, and breaks a rule that no pattern can state.
BEYOND_PATTERNS = re.compile(
    r"is not (a length of time|a size|a link speed|a pool|a check|a record|a mirror's URL"
    r"|a condition|a field of a node)"
)

calls: Counter[str] = Counter()
# The names and ids of the resources that the run has created, which it expects to find.
created: set[str] = set()


def one_of(names: list[str], made_up: object) -> str:
    return names[zlib.crc32(ascii(made_up).encode()) % len(names)]


def keep_inside(value: Any) -> None:
    """Points each device's and webhook's URL at the stand-in."""
    if isinstance(value, dict):
        for key in ("address", "url"):
            if str(value.get(key)).lower().startswith("http"):
                value[key] = LAB["device"]
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            keep_inside(item)


def steer(case: Case[Any]) -> None:
    """Swaps made-up names for those that exist."""
    is_made_up = created.isdisjoint(map(str, case.path_parameters.values()))
    for start, names in PARTS.items():
        if is_made_up and case.path.startswith(start):
            case.path_parameters = {
                key: one_of(names, it) for key, it in case.path_parameters.items()
            }
    if is_made_up and case.method == "DELETE" and case.path.startswith("/v1/site/"):
        case.path_parameters = dict.fromkeys(case.path_parameters, "own-2")
    for key, names in [("node", NODES), ("rack", ["dc0"]), ("kind", ["node"])]:
        if key in case.query:
            case.query[key] = one_of(names, case.query[key])
    body: Any = case.body
    if not isinstance(body, dict):
        return
    if isinstance(body.get("nodes"), list):
        body["nodes"] = [
            one_of(NODES, it) if isinstance(it, str) else it for it in body["nodes"]
        ]
    if body.get("nodes") and (body.get("name") or body.get("ip")):
        body["nodes"] = ["spare"]
    if case.path.endswith("/adopt"):
        # It protects them, which would refuse most of what follows.
        body["nodes"] = ["guest"]
    if case.path.endswith("/console"):
        case.path_parameters = {"node": "guest"}
    if case.path.endswith("/rescue"):
        body.update(nodes=["patient"], ssh_keys=[] if body.get("exit") else [SSH_KEY])
    if case.path == "/v1/actions/allocate":
        body.update(nodes=["loan"], count=1, where=[], dry_run=True)
    else:
        body.pop("owner", None)
    for key in ("if_destroys", "if_key", "if_deployment", "if_plan"):
        body.pop(key, None)
    for key, real in [("subnet", "admin"), ("allocate", ["admin"])]:
        if case.path.startswith("/v1/netbox/") and key in body:
            body[key] = real
    if isinstance(body.get("profile"), str):
        body["profile"] = "live"
    if case.path.startswith(("/v1/site/nodes", "/v1/site/roles")):
        body.pop("if_version", None)
        if "spec" in body and calls[case.operation.label] % 3 == 1:
            body["spec"] = {"mac": "52:54:00:00:00:23"} if "nodes" in case.path else {}
        if case.method == "PUT":
            body.pop("name", None)
            if "mac" in body["spec"]:
                body["spec"]["mac"] = "52:54:00:00:00:21"
    if case.path.startswith("/v1/images/"):
        for key in set(body) - {"secret"}:
            del body[key]
        body.update(case.path_parameters, arch="arm64", files={})
        body.update(kind="kernel", kernel=LAB["blob"], initrds=[])


@schemathesis.hook
def before_call(context: HookContext, case: Case[Any], kwargs: dict[str, Any]) -> None:
    keep_inside(case.body)
    if case.meta is not None and case.meta.generation.mode.is_positive:
        # No pattern states which fields there are, and what each takes.
        if "where" in case.query:
            case.query["where"] = "cpus>=1"
        calls[case.operation.label] += 1
        body: Any = case.body
        if case.path == "/v1/site/apply" and isinstance(body, dict):
            # The rest of the run needs its NetBox.
            body["declaration"].get("site", {}).pop("netbox", None)
        if calls[case.operation.label] % 3:
            steer(case)
    # The rest of the run needs its token, its rack and its site.
    if case.path_parameters == {"id": LAB["own_token"]}:
        case.path_parameters = {"id": LAB["spare_token"]}
    if case.method == "DELETE" and case.path_parameters == {"name": "dc0"}:
        case.path_parameters = {"name": "dc1"}
    if case.method == "DELETE" and "own-1" in case.path_parameters.values():
        case.path_parameters = dict.fromkeys(case.path_parameters, "own-2")
    applies = case.path == "/v1/site/apply"
    if applies and isinstance(case.body, dict) and case.body.get("prune") is True:
        case.body["prune"] = False
    # Each would be held for 25 s.
    if isinstance(case.query, dict) and case.query.get("wait") in (True, "true"):
        case.query["wait"] = "false"


@schemathesis.hook
def after_call(context: HookContext, case: Case[Any], response: Response) -> None:
    if response.status_code == 200:
        with open(LAB["answered"], "a") as answered:
            print(case.operation.label, file=answered)
        if case.operation.label in ("POST /v1/site/nodes", "POST /v1/site/roles"):
            resource = response.json()["result"]["resource"]
            created.update([resource["id"], resource["name"]])


@schemathesis.hook
def filter_failure(
    context: HookContext, failure: Failure, case: Case[Any], response: Response
) -> bool:
    """A body that fits the schema must be read, but may then break a rule of the site."""
    if not isinstance(failure, RejectedPositiveData) or response.status_code != 400:
        return True
    if not isinstance(case.body, dict):
        return True
    message: str = response.json()["error"]["message"]
    return message.startswith(UNREADABLE) and not BEYOND_PATTERNS.search(message)
