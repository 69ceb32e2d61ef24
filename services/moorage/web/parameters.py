"""The parameters that routes share."""

from typing import Annotated

from fastapi import Depends, Query, Request

from moorage.model.principals import Principal
from moorage_schemas.limits import MAX_NAME_CHARACTERS

MAX_PAGE = 10_000
MAX_SEQ = 2**53
NEXT = "The `next` of the page before."


def name(description: str | None = None) -> object:
    return Query(min_length=1, max_length=MAX_NAME_CHARACTERS, description=description)


async def _caller(request: Request) -> Principal:
    by: Principal = request.state.by
    return by


Name = Annotated[str, name()]
UsualPool = Annotated[str | None, name("For commands that name none.")]
After = Annotated[str | None, Query(description=NEXT)]
Limit = Annotated[int, Query(ge=1, le=MAX_PAGE)]
Label = Annotated[str | None, Query(description="KEY=VALUE, or KEY with any value.")]
By = Annotated[Principal, Depends(_caller)]
