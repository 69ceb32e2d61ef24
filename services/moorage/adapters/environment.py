"""Groups of environment variables, each declared as the fields of a model."""

from collections.abc import Mapping
from typing import ClassVar, Self

from pydantic import BaseModel, ConfigDict, ValidationError


class BadSetting(Exception):
    """The message never repeats a value, which may hold a password."""


class Variables(BaseModel):
    """The field `name` is the variable PREFIX_NAME. Its description completes "must be"."""

    model_config = ConfigDict(frozen=True, defer_build=True, hide_input_in_errors=True)
    prefix: ClassVar[str] = "MOORAGE"

    @classmethod
    def variable(cls, field: str) -> str:
        return f"{cls.prefix}_{field.upper()}"

    @classmethod
    def read(cls, environ: Mapping[str, str]) -> Self:
        """A variable that is blank takes its default."""
        given = {}
        for field in cls.model_fields:
            text = environ.get(cls.variable(field), "")
            # A password may begin or end with a space.
            if text := text.rstrip("\r\n") if field.endswith("password") else text.strip():
                given[field] = text
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            field = str(error.errors()[0]["loc"][0])
        expected = cls.model_fields[field].description or "text"
        raise BadSetting(f"{cls.variable(field)} must be {expected}.")
