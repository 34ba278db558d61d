import json
import random
from copy import deepcopy
from pathlib import Path

import httpx
import pytest
import yaml

import levada_engine
from levada.errors import JobError, LevadaError
from levada_devkit.conformance import serving
from levada_engine.jobs.document import to_yaml
from levada_rest.openapi.importer import OpenApiImporter
from levada_toolkit.options import build

TEXT, INTEGER = {"type": "string"}, {"type": "integer"}


def thing(**fields):
    return {"type": "object", "properties": fields}


def many(item=None, **fields):
    return {"type": "array", "items": item or thing(id=INTEGER, **fields)}


def ref(name):
    return {"$ref": f"#/components/schemas/{name}"}


def param(name, place="query", required=False, **schema):
    return {"name": name, "in": place, "required": required, "schema": schema}


def get(reply=None, *parameters, headers=(), **more):
    content = {"application/json": {"schema": reply or many()}}
    responses = {"200": {"content": content, "headers": {name: {} for name in headers}}}
    return {"get": {"parameters": list(parameters), "responses": responses} | more}


def spec(paths, server="http://127.0.0.1:9/v1", **more):
    return {"openapi": "3.1.0", "servers": [{"url": server}], "paths": paths} | more


def imported(source, **options):
    if isinstance(source, dict):
        Path("spec.json").write_text(json.dumps(source))
        source = "spec.json"
    Path("job.yaml").write_text(to_yaml(build(OpenApiImporter, options).convert(source)), "utf-8")
    step = yaml.safe_load(Path("job.yaml").read_text("utf-8"))["steps"][0]
    return step | {"endpoints": {entry.pop("table"): entry for entry in step["endpoints"]}}


def rows(table):
    return levada_engine.read("api.db", table=table).read_all().to_pylist()


SHOP = spec(
    {
        "/shops/{shopId}/orders/{order_number}/lines": get(),
        "/shops": get(thing(data=many(ref("Shop")), errors=many())),
        "/shops/{shop}": get(ref("Shop")),
        "/shops/{shop_id}/orders": get(
            many(number=INTEGER, updated_at=TEXT),
            param("state", enum=["open", "all"], default="open"),
            param("updated_since", type="string"),
        ),
        "/owners/{name}/shops": get(),
        "/search": get(None, param("q", required=True)) | {"post": {}},
        "/both": get(thing(cats=many(), dogs=many())),
    },
    components={
        "schemas": {
            "Shop": {"allOf": [ref("Base"), ref("Shop"), thing(owner=ref("Owner"))]},
            "Base": thing(id={"type": ["integer", "null"]}, parts=many(ref("Shop"))),
            "Owner": thing(shop=ref("Shop"), loop=ref("Loop")),
            "Loop": ref("Loop"),
        },
        "securitySchemes": {"key": {"type": "apiKey", "in": "header", "name": "X-Key"}},
    },
    security=[{"key": []}],
)


def test_children_and_grandchildren_load_and_the_rest_is_listed(monkeypatch, capsys):
    def answer(request):
        assert request.headers["x-key"] == "sesame"
        match request.url.path.split("/")[2:]:
            case ["shops"]:
                return httpx.Response(200, json={"data": [{"id": 1}, {"id": 2}], "errors": []})
            case ["shops", shop, "orders"] if request.url.params["state"] == "all":
                return httpx.Response(200, json=[{"id": 1, "number": int(shop) * 10}])
            case ["shops", shop, "orders", order, "lines"]:
                return httpx.Response(200, json=[{"id": 1, "of": f"{shop}/{order}"}])

    monkeypatch.setenv("API_KEY", "sesame")
    with serving(answer) as server:
        url = server.url
        found = imported(SHOP, base_url=f"{url}/v2")["endpoints"]
        levada_engine.run("job.yaml")
    assert [line["of"] for line in rows("shops_orders_lines")] == ["1/10", "2/20"]
    assert [entry["keys"] for entry in found.values()][:2] == [["id"], ["_shops_id", "id"]]
    assert (
        "# incremental: {field: updated_at, param: updated_since}" in Path("job.yaml").read_text()
    )
    said = capsys.readouterr().err
    for left_out in ("/shops/{shop}:", "its {name}", 'for "q"', "POST /search", "cats, dogs"):
        assert left_out in said


def test_chosen_paths_bring_their_parents_and_take_parameters(levada):
    Path("spec.yaml").write_text(yaml.safe_dump(SHOP))
    chosen = ["/shops/{id}/orders", "/owners/{name}/shops", "/search"]
    flags = [word for path in chosen for word in ("--endpoint", path)]
    done = levada(
        "import", "openapi", "spec.yaml", *flags, "-p", "q=x", "--base-url", "http://h.test"
    )
    job = yaml.safe_load(done.stdout)
    shops, _, owners, search = job["steps"][0]["endpoints"]
    assert (job["params"], job["steps"][0]["base_url"]) == ({"q": "x"}, "http://h.test")
    assert (shops["url"], owners["url"]) == ("/shops", "/owners/${name}/shops")
    assert search["query"] == {"q": "${q}"} and "-p name=VALUE" in done.stderr


def test_filters_are_not_taken_for_paging_and_their_defaults_are_told(capsys):
    sizes = param("size", maximum=50), param("page"), param("per_page", maximum=99)
    filters = (
        param("status", enum=["open", "any"], default="open"),
        param("archived", default=False),
    )
    flow = {"clientCredentials": {"tokenUrl": "http://127.0.0.1:9/token"}}
    schemes = {"securitySchemes": {"o": {"type": "oauth2", "flows": flow}}}
    path = {"/a.{as}": get(None, *sizes, *filters, param("as", "path", True, enum=["xml", "json"]))}
    step = imported(spec(path, components=schemes, security=[{"o": []}]), base_url="http://h.test")
    entry = step["endpoints"]["a"]
    assert (entry["url"], entry["query"]) == ("/a.json", {"status": "any"})
    assert entry["paginate"]["size_param"] == "per_page"
    assert step["auth"]["token_url"] == "http://h.test/token"
    assert "by the default archived=false" in capsys.readouterr().err


def test_paging():
    paths = {
        "/a": get(thing(items=many(), links=thing(next=TEXT)), param("page")),
        "/b": get(thing(b=many(), nextPageToken=TEXT), param("pageToken")),
        "/c": get(None, param("page"), param("per_page", maximum=50), headers=["Link"]),
        "/d": get(None, param("page[number]", required=True, type="integer", minimum=1)),
        "/e": get(None, param("$skip", type="integer")),
        "/f": get(thing(data=many(), next=TEXT), param("cursor")),
    }
    assert [entry.get("paginate") for entry in imported(spec(paths))["endpoints"].values()] == [
        {"type": "next_url", "next_path": "links.next"},
        {"type": "cursor", "cursor_path": "nextPageToken", "cursor_param": "pageToken"},
        {"type": "link_header", "size": 50, "size_param": "per_page"},
        {"type": "page", "param": "page[number]", "start": 1},
        {"type": "offset", "param": "$skip"},
        None,
    ]


def test_servers():
    own = {"/b": [{"url": "https://files.test/x"}], "/c": [{"url": "/old"}]}
    paths = {"/a": get(), "/z": get()} | {p: get() | {"servers": own[p]} for p in own}
    server = {"url": "https://{region}.test/v2", "variables": {"region": {"default": "eu"}}}
    step = imported(spec(paths, servers=[server]))
    assert step["base_url"] == "https://eu.test/v2"
    assert step["endpoints"]["b"]["url"] == "https://files.test/x/b"
    assert step["endpoints"]["c"]["base_url"] == "https://eu.test/old"
    step = imported(spec(paths, "/v2"), base_url="https://mine.test/v2")
    assert step["endpoints"]["c"]["base_url"] == "https://mine.test/old"
    for unknown in ("/v2", "https://{tenant}.test"):
        with pytest.raises(JobError, match="--base-url"):
            imported(spec(paths, unknown))


SWAGGER = """
swagger: 2.0
host: pets.test
basePath: /v2
schemes: [http, https]
securityDefinitions:
  on: {type: basic}
  app: {type: oauth2, flow: application, tokenUrl: /token}
  user: {type: oauth2, flow: implicit}
  key: {type: apiKey, in: query, name: key}
x-list: &list
  responses: {200: {schema: {type: array, items: {$ref: "parts/pet.yaml#/Pet"}}}}
paths:
  /pets: {get: {<<: *list, security: [{on: []}]}}
  /cats: {get: {<<: *list, security: [{app: [read]}]}}
  /dogs: {get: {<<: *list, security: [{key: [], user: []}]}}
"""


def test_swagger_in_yaml_and_several_files():
    Path("parts").mkdir()
    Path("parts/pet.yaml").write_text("Pet: {$ref: '#/Own'}\nOwn: {properties: {uuid: {}}}")
    step = imported(SWAGGER)
    pets, cats, dogs = step["endpoints"].values()
    assert (step["base_url"], pets["keys"]) == ("https://pets.test/v2", ["uuid"])
    assert step["auth"]["password"] == "${env:API_PASSWORD}"
    assert (cats["auth"]["token_url"], cats["auth"]["scopes"]) == (
        "https://pets.test/token",
        ["read"],
    )
    assert dogs["auth"] == {"type": "bearer", "token": "${env:API_TOKEN}"}
    assert dogs["query"] == {"key": "${env:API_KEY}"}


def test_only_references_of_the_same_origin_are_followed(capsys):
    record, asked = thing(id=INTEGER), []
    Path("local.json").write_text(json.dumps(record))

    def home(request):
        if request.url.path == "/moved":
            return httpx.Response(302, headers={"location": f"{other}/x"})
        return httpx.Response(200, json=record if request.url.path == "/own" else document)

    with serving(asked.append) as elsewhere, serving(home) as server:
        url, other = server.url, elsewhere.url
        places = {"own": "own", "far": f"{other}/x", "moved": "/moved"}
        places["file"] = Path("local.json").absolute().as_uri()
        document = spec({f"/{n}": get(many({"$ref": p})) for n, p in places.items()}, "/v2")
        step = imported(f"{url}/spec?api_key=sesame")
        assert "keys" not in imported(document, base_url=url)["endpoints"]["far"]
    assert [name for name, entry in step["endpoints"].items() if "keys" in entry] == ["own"]
    assert step["base_url"] == f"{url}/v2" and not asked
    assert capsys.readouterr().err.count("another origin") == 4


def test_a_specs_text_never_becomes_a_placeholder(monkeypatch):
    text, seen = "${env:PRIVATE}(%now|date%)$${x}", []
    monkeypatch.setenv("PRIVATE", "not for the API")
    monkeypatch.setenv("API_KEY", "sesame")

    def answer(request):
        seen.append(request)
        return httpx.Response(200, json={text: [] if seen[1:] else [{"id": 1}]})

    sent = [param(name, name, True, default=text) for name in ("query", "header")]
    reply = thing(**{text: many(updated=TEXT)})
    paths = {"/(%now|date%)/$": get(reply, *sent, param(f"page{'${}'}"), param("since\n${}"))}
    schemes = {text: {"type": "apiKey", "in": "header", "name": "X-Key", "description": text}}
    with serving(answer) as server:
        url = server.url
        more = {"components": {"securitySchemes": schemes}, "security": [{text: []}]}
        imported(spec(paths, f"{url}/(%now|date%)", **more))
        assert levada_engine.run("job.yaml").written == 1
    assert seen[0].url.params["query"] == seen[0].headers["header"] == text
    assert seen[0].url.path == "/(%now|date%)/(%now|date%)/$"


def test_a_faulty_spec_gives_a_job_or_a_clear_error():
    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from places(node[key]) if isinstance(node[key], dict | list) else ()

    draw, jobs = random.Random(1), 0
    for _ in range(150):
        faulty = deepcopy(SHOP)
        for node, key in draw.sample(list(places(faulty)), 4):
            node[key] = draw.choice([None, True, 5, "", "{", [], [[]], {}, {"$ref": "#/paths"}])
        try:
            jobs += bool(OpenApiImporter().convert(json.dumps(faulty))["steps"][0]["endpoints"])
        except JobError as error:
            assert "spec" in str(error)
    assert jobs > 50
    for text in ("{", "a: [\n", "<html>\n", "*x\n", "missing.json"):
        with pytest.raises(LevadaError):
            imported(text)
