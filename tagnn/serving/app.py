"""The HTTP interface."""

import secrets
import time
from typing import Annotated, Any

from fastapi import FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, Gauge, Histogram, ProcessCollector
from prometheus_client import generate_latest as metrics_text
from pydantic import BaseModel, ConfigDict, Field, ValidationError
from starlette.requests import ClientDisconnect

from tagnn.data.times import iso
from tagnn.errors import UserError
from tagnn.serving.batcher import Batcher
from tagnn.serving.live import Live

MAX_BODY_BYTES, MAX_EVENTS, MAX_SESSIONS, MAX_LISTED, MAX_K = 1 << 21, 2000, 50, 100_000, 1000
_LATENCIES = (0.0005, 0.001, 0.002, 0.003, 0.005, 0.01, 0.025, 0.1, 1)
_REFUSALS = {
    401: "The bearer token is missing or wrong.",
    413: f"The body is over {MAX_BODY_BYTES:,} bytes.",
    421: "A server without a token answers only to a loopback name.",
    422: "The body is not a valid request.",
}
Id = str | int | float
Session = Annotated[list[Id], Field(max_length=MAX_EVENTS, fail_fast=True)]
Listed = Annotated[list[Id], Field(max_length=MAX_LISTED, fail_fast=True)]


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, use_attribute_docstrings=True)

    items: Session
    """The session so far, oldest first."""
    user: Id | None = None
    times: Annotated[list[int | float | str], Field(max_length=MAX_EVENTS, fail_fast=True)] | None = None
    """One for each item: Unix time or ISO text."""
    k: Annotated[int, Field(ge=1, le=MAX_K)] = 20
    history: Annotated[list[Session], Field(max_length=MAX_SESSIONS, fail_fast=True)] = []
    """The user's sessions since the model folder was written, oldest first."""
    exclude: Listed | None = None
    allow: Listed | None = None
    hide_seen: bool = False
    replay: bool = False
    """See only the sessions that had ended by the first of the times."""


class Recommendation(BaseModel):
    item: str
    score: float


class Answer(BaseModel):
    recommendations: list[Recommendation]
    fallback: bool


def new_app(live: Live, token: str | None, names: set[str]) -> FastAPI:
    """Without a ``token``, requests must be addressed to one of ``names``. That keeps web pages out."""
    app, registry = FastAPI(title="tagnn", docs_url=None, redoc_url=None), CollectorRegistry()
    latency = Histogram("tagnn_request_seconds", "Of /recommend", ["outcome"], registry=registry, buckets=_LATENCIES)
    gauges = {
        "tagnn_model_swaps": ("New models taken up", lambda: live.swaps),
        "tagnn_model_refused": ("1 while the folder holds a damaged model", lambda: bool(live.problem)),
        "tagnn_last_event_seconds": ("The index's end", lambda: live.recommender.engine.card.last_event_ms / 1000),
    }
    for name, (text, read) in gauges.items():
        Gauge(name, text, registry=registry).set_function(read)
    ProcessCollector(registry=registry)
    batcher = Batcher()

    def admit(request: Request) -> None:
        if token:
            scheme, _, given = request.headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not secrets.compare_digest(given.encode("latin-1"), token.encode()):
                raise HTTPException(401, _REFUSALS[401], {"WWW-Authenticate": "Bearer"})
        elif _host(request) not in names:
            raise HTTPException(421, _REFUSALS[421])

    @app.post(
        "/recommend",
        response_model=Answer,
        responses={status: {"description": text} for status, text in _REFUSALS.items()},
        openapi_extra={
            "requestBody": {"required": True, "content": {"application/json": {"schema": Question.model_json_schema()}}}
        },
    )
    async def recommend(request: Request) -> Response:
        """The likeliest next items of one session."""
        started, outcome = time.perf_counter(), "refused"
        try:
            admit(request)
            question, recommender = await _question(request), live.recommender
            answer = await batcher.answer(recommender, recommender.asked(**vars(question)))
            outcome = "fallback" if answer.fallback else "model"
        except UserError as error:
            raise HTTPException(422, str(error)) from None
        finally:
            latency.labels(outcome).observe(time.perf_counter() - started)
        listed = [{"item": item, "score": score} for item, score in answer]
        return JSONResponse({"recommendations": listed, "fallback": answer.fallback})

    @app.get("/health")
    async def health() -> dict[str, Any]:
        """Needs no token."""
        card = live.recommender.engine.card
        facts = {"model": card.model.name, "last_event": iso(card.last_event_ms), "swaps": live.swaps}
        return {"status": "ok", **facts, "new_model_refused": bool(live.problem)}

    @app.get("/metrics", response_class=Response)
    async def metrics(request: Request) -> Response:
        """For Prometheus."""
        admit(request)
        return Response(metrics_text(registry), media_type=CONTENT_TYPE_LATEST)

    return app


def _host(request: Request) -> str:
    host = request.headers.get("host", "").lower()
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


async def _question(request: Request) -> Question:
    body = bytearray()
    if int(request.headers.get("content-length", 0)) > MAX_BODY_BYTES:
        raise HTTPException(413, _REFUSALS[413])
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > MAX_BODY_BYTES:
                raise HTTPException(413, _REFUSALS[413])
        return Question.model_validate_json(body)
    except ClientDisconnect:
        raise HTTPException(422, _REFUSALS[422]) from None
    except ValidationError as error:
        problem = error.errors(include_input=False)[0]
        raise HTTPException(422, f"{'.'.join(map(str, problem['loc'])) or 'body'}: {problem['msg']}") from None
