"""The service's description, made from the model's own columns: OpenAPI, and a page to read."""

import json
from typing import Any

from jinja2 import Environment

from sureset import __version__
from sureset.data.formats.ledger import ROW_COLUMN
from sureset.data.schema.column import NUMBER
from sureset.web.access import MOST_BYTES
from sureset.web.served import ServedModel

Schema = dict[str, Any]
_TYPES = {"f": "number", "i": "integer", "u": "integer", "b": "boolean"}
_READINGS = {
    "/status": "Whether rows are held back, why, and how that ends.",
    "/metrics": "The same for Prometheus.",
    "/health": "Whether the service is up. It needs no token.",
}
_PAGE = """<!DOCTYPE html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{{ info.title }}</title>
<style>
body { font: 16px/1.5 system-ui; max-width: 52rem; margin: 2rem auto; padding: 0 1rem;
  overflow-wrap: break-word }
td, th { text-align: left; vertical-align: top; padding: .2rem 1.5rem .2rem 0 }
pre { background: #f3f4f6; padding: 1rem; white-space: pre-wrap }
</style>
<h1>{{ info.title }}</h1>
<p>{{ info.description }} Programs can read <a href="openapi.json">openapi.json</a>.</p>
{% for path, methods in paths.items() %}{% for method, call in methods.items() %}
<h2>{{ method | upper }} {{ path }}</h2><p>{{ call.summary }}</p>
{% if path in bodies %}{% set body = components.schemas[bodies[path]] %}
<table><tr><th>Column<th>Needed<th>Holds
{% for name, column in body.properties.items() %}
<tr><td><code>{{ name }}</code><td>{{ "yes" if name in body.required else "no" }}
<td>{{ column.description }}
{% endfor %}</table>
{% if path == "/decide" %}<p>For example:</p><pre>{{ example }}</pre>
<p>The answer has {{ components.schemas.Answer.properties | join(", ") }}.</p>{% endif %}
{% endif %}{% endfor %}{% endfor %}
</html>"""


def specification(model: ServedModel) -> Schema:
    def post(summary: str, sent: str, answer: Schema, parameter: Schema) -> Schema:
        refusals = {
            "400": "The body is not JSON.",
            "413": f"The body is over {MOST_BYTES:,} bytes.",
            "422": "A row is bad, and `detail` names the column. Nothing was saved.",
            "503": "The ledger could not be written. Send the request again.",
        }
        responses = {code: {"description": text} for code, text in refusals.items()}
        call = {
            "summary": summary,
            "parameters": [parameter],
            "requestBody": {"required": True} | _content(_one_or_list(sent)),
            "responses": {"200": {"description": "It is in the ledger."} | _content(answer)}
            | responses,
        }
        return {"post": call}

    def bare(summary: str) -> Schema:
        return {"summary": summary, "responses": {"200": {"description": summary}}}

    count = {"type": "integer"}
    paths = {
        "/decide": post(
            "Answer one row, or a list of rows. A row that is sent again gets the same answer.",
            "Row",
            _one_or_list("Answer"),
            {"name": "Idempotency-Key", "in": "header", "schema": {"type": "string"}},
        ),
        "/outcomes": post(
            f"Save true outcomes, each with its row's id or its {ROW_COLUMN}.",
            "Outcome",
            {"type": "object", "properties": {"saved": count, "unchanged": count}},
            {"name": "new_labels", "in": "query", "schema": {"type": "boolean"}},
        ),
        "/resume": {"post": bare("End the hold after a failed promise, and keep the model.")},
    } | {path: {"get": bare(summary)} for path, summary in _READINGS.items()}
    about = f"The model {model.predictor.id} is {model.predictor.description}."
    title = f"Decisions on {', '.join(model.targets)}"
    return {
        "openapi": "3.1.0",
        "info": {"title": title, "description": about, "version": __version__},
        "paths": paths,
        "security": [{}, {"token": []}],
        "components": {
            "schemas": {"Row": _row(model), "Answer": _answer(model), "Outcome": _outcome(model)},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def api_page(model: ServedModel) -> str:
    """It fetches nothing, and has no script."""
    return (
        Environment(autoescape=True)
        .from_string(_PAGE)
        .render(
            specification(model),
            bodies={"/decide": "Row", "/outcomes": "Outcome"},
            example=json.dumps(model.example, ensure_ascii=False),
        )
    )


def _content(schema: Schema) -> Schema:
    return {"content": {"application/json": {"schema": schema}}}


def _one_or_list(name: str) -> Schema:
    one = {"$ref": f"#/components/schemas/{name}"}
    return {"oneOf": [one, {"type": "array", "items": one}]}


def _ids(model: ServedModel) -> Schema:
    meaning = "the row's own id, by which a repeat is known and its outcome is found"
    return {name: {"type": ["string", "number"], "description": meaning} for name in model.ids}


def _row(model: ServedModel) -> Schema:
    meanings = {column.name: column.describe() for column in model.job.schema.columns}
    columns = {
        name: {
            "type": ["number" if kind == NUMBER else "string", "null"],
            "description": meanings.get(name, "the row's stratum, group or weight, as at the fit"),
        }
        for name, kind in model.kinds.items()
    }
    properties, examples = columns | _ids(model), [model.example]
    return {
        "type": "object",
        "properties": properties,
        "required": model.needed,
        "examples": examples,
    }


def _answer(model: ServedModel) -> Schema:
    columns = {
        name: {"type": [kind, "null"]} if (kind := _TYPES.get(kind_code)) else {}
        for name, kind_code in model.answer_kinds.items()
    }
    added = {ROW_COLUMN: "integer", "model_id": "string", "hold": ["string", "null"]}
    properties = _ids(model) | columns | {name: {"type": kind} for name, kind in added.items()}
    return {"type": "object", "properties": properties}


def _outcome(model: ServedModel) -> Schema:
    labels = {"enum": list(model.labels)}
    kinds: dict[str, Schema] = {
        "classification": {
            "type": ["string", "number", "boolean"],
            "description": "the true label",
        },
        "multilabel": {"type": "array", "items": labels, "description": "a list of true labels"},
        "answers": {"type": "boolean", "description": "whether the answer was right"},
    }
    outcome = kinds.get(model.task, {"type": "number", "description": "the true value"})
    number = {ROW_COLUMN: {"type": "integer", "description": "from the answer, in place of an id"}}
    properties = _ids(model) | number | dict.fromkeys(model.targets, outcome)
    return {"type": "object", "properties": properties, "required": model.targets}
