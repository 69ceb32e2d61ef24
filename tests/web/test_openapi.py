"""The API's description: what a generator makes of it, its examples, and the page at /docs."""

import importlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import httpx
import jsonschema
import pytest
from fastapi.routing import iter_route_contexts
from httpx_sse import connect_sse

from moorage.web.app import create_app
from moorage.web.reference.page import render
from moorage_schemas.commands import COMMANDS
from moorage_schemas.events import EVENTS
from tests.stack.process import require
from tests.web.conftest import servers
from tests.web.test_access import client, create, send


@pytest.fixture(scope="module")
def owner(tmp_path_factory):
    with (
        servers(tmp_path_factory.mktemp("described")) as start,
        client(start("--token", "sesame").url, "sesame") as http,
    ):
        yield http


@pytest.fixture(scope="module")
def document(owner):
    return owner.get("/openapi.json").json()


@pytest.fixture(scope="module")
def generated(document, tmp_path_factory):
    """Imports a module of the client. The generator has an environment of its own."""
    folder = tmp_path_factory.mktemp("generated")
    (folder / "openapi.json").write_text(json.dumps(document))
    (folder / "settings.json").write_text('{"post_hooks": []}')
    done = subprocess.run(
        [
            require("openapi-python-client", "it with `uv tool install`"),
            *("generate", "--path=openapi.json", "--config=settings.json", "--meta=none"),
            *("--output-path=generated_client", "--fail-on-warning"),
        ],
        cwd=folder,
        capture_output=True,
        text=True,
        env=os.environ | {"NO_COLOR": "1"},
    )
    assert done.returncode == 0, done.stdout + done.stderr
    sys.path.append(str(folder))
    yield lambda name: importlib.import_module(f"generated_client.{name}")
    sys.path.remove(str(folder))


def operations(document):
    return [each for methods in document["paths"].values() for each in methods.values()]


def signed(generated, owner, token="sesame"):
    return generated("client").AuthenticatedClient(
        str(owner.base_url), token, raise_on_unexpected_status=True, httpx_args={"trust_env": False}
    )


@pytest.mark.live
def test_every_route_is_generated(generated, document):
    modules = Path(generated("api.default").__file__).parent.glob("[!_]*.py")
    names = [each["operationId"] for each in operations(document)]
    assert sorted(module.stem.rstrip("_") for module in modules) == sorted(names)


@pytest.mark.live
def test_a_generated_client_adds_a_node_places_a_request_and_follows_its_events(generated, owner):
    models = generated("models")
    submit, trial, pages, request = (
        generated(f"api.default.{name}").sync
        for name in ("submit", "try_place", "event_page", "request")
    )
    amounts = models.Quantities.from_dict
    rule = models.AnyRule(of=[models.LabelRule(key="node", in_=["oak"])])
    place = models.PlaceCommand(id="db", resources=amounts({"memory": "2Gi"}), rules=[rule])
    with signed(generated, owner) as api:
        at = {"client": api, "pool": "made"}
        node = models.NodeCommand(id="oak", capacity=amounts({"cpu": 4, "memory": "8Gi"}))
        assert isinstance(submit(body=node, **at), models.AcceptedEvent)
        assert trial(body=place, **at).placements[0].node == "oak"
        placed, released = submit(body=[place, models.StopCommand(id="db")], **at)
        assert (placed.pool, placed.node, placed.resources["memory"]) == ("made", "oak", 2**31)
        assert request(id="db", **at).rules[0].of[0].in_ == ["oak"]

        first = pages(after=1, limit=1, **at)
        second = pages(after=first.next_, **at)
        assert first.items + second.items == [placed, released]
        assert isinstance(released, models.ReleasedEvent)
        assert pages(after=second.next_, wait=0, **at).to_dict() == {"items": [], "next": 3}

        query = {"pool": "made", "after": 1}
        with connect_sse(api.get_httpx_client(), "GET", "/v1/events", params=query) as stream:
            assert models.PlacedEvent.from_dict(next(stream.iter_sse()).json()) == placed


@pytest.mark.live
def test_a_generated_client_leaves_the_tenant_to_its_token(generated, owner):
    models, submit = generated("models"), generated("api.default.submit").sync
    send(owner, {"type": "node", "pool": "team", "id": "oak", "capacity": {"cpu": 1}})
    with signed(generated, owner, create(owner, "blue-ci", "member", tenant="blue")) as api:
        place = models.PlaceCommand(id="own", resources=models.Quantities.from_dict({"cpu": 1}))
        answer = submit(client=api, pool="team", body=place)
    assert (answer.type_, answer.tenant) == ("placed", "blue")


@pytest.mark.live
def test_a_generated_client_applies_the_plan_that_it_previewed(generated, owner):
    models = generated("models")
    preview, apply = (generated(f"api.default.{name}").sync for name in ("preview", "apply"))
    for name in "oak", "elm":
        send(owner, {"type": "node", "pool": "plan", "id": name, "capacity": {"cpu": 2}})
        send(
            owner,
            {"type": "adopt", "pool": "plan", "id": name, "node": name, "resources": {"cpu": 1}},
        )
    with signed(generated, owner) as api:
        shown = preview(client=api, pool="plan", body=models.DrainCommand(node="oak"))
        assert isinstance(shown.commands[0], models.DrainCommand)
        assert apply(client=api, pool="plan", plan=shown.plan, body=shown.commands)
    assert owner.get("/v1/moves?pool=plan").json()["items"][0]["to"] == "elm"


def test_a_page_of_events_passes_those_that_its_reader_may_not_see(owner):
    send(owner, {"type": "place", "pool": "shared", "id": "secret", "resources": {"cpu": 1}})
    with client(owner.base_url, create(owner, "red-ci", "member", tenant="red")) as red:
        page = red.get("/v1/events/page", params={"pool": "shared"}).json()
    assert page == {"items": [], "next": 1}


def test_every_route_of_the_api_is_described_with_the_shape_of_its_answer(document):
    paths = {route.path for route in iter_route_contexts(create_app(None, "sesame").routes)}
    assert {path for path in paths if path.startswith("/v1/")} <= document["paths"].keys()
    for each in operations(document):
        assert each.get("description"), each["operationId"]
        answers = each["responses"]["200"]["content"].values()
        assert all(answer["schema"] for answer in answers), each["operationId"]


def test_every_parameter_is_explained_and_every_body_has_an_example(document):
    for each in operations(document):
        for parameter in each.get("parameters", ()):
            assert parameter.get("description"), (each["operationId"], parameter["name"])
        if body := each.get("requestBody"):
            assert body["content"]["application/json"]["examples"], each["operationId"]


def test_every_example_is_valid_and_every_message_has_one(document):
    schemas = document["components"]["schemas"]
    for name, schema in schemas.items():
        whole = {"$ref": f"#/components/schemas/{name}", "components": document["components"]}
        for example in schema.get("examples", ()):
            jsonschema.Draft202012Validator(whole).validate(example)
    for union, models in ("Command", COMMANDS), ("Event", EVENTS):
        for kind, reference in schemas[union]["discriminator"]["mapping"].items():
            examples = schemas[reference.rpartition("/")[2]].get("examples")
            assert examples, f"web/reference/examples.yaml has no {union.lower()} {kind}"
            models[kind].model_validate_json(json.dumps(examples[0]))


def test_a_label_rule_still_needs_exactly_one_list(document):
    rule = {"$ref": "#/components/schemas/Rule", "components": document["components"]}
    is_valid = jsonschema.Draft202012Validator(rule).is_valid
    lists = {}, {"in": ["a"]}, {"in": ["a"], "not_in": []}
    assert [is_valid({"kind": "label", "key": "k"} | each) for each in lists] == [0, 1, 0]


def test_the_reference_has_every_route_and_schema_and_needs_nothing_from_elsewhere(owner, document):
    page = httpx.get(owner.base_url.join("/docs"), trust_env=False).text
    anchors = re.findall(r' id="(.+?)"', page)
    wanted = [each["operationId"] for each in operations(document)]
    assert sorted(anchors) == sorted([*wanted, *document["components"]["schemas"]])
    links = set(re.findall(r'(?:href|src)="(.+?)"', page)) - {f"#{name}" for name in anchors}
    assert links == {"data:,", "docs.css", "openapi.json", "./"}
    assert "url(" not in owner.get("/docs.css").raise_for_status().text


def test_the_reference_shows_descriptions_as_text(document):
    page = render(document | {"info": {"version": "1", "description": "<b> and `<i>`"}})
    assert "&lt;b&gt; and <code>&lt;i&gt;</code>" in page
