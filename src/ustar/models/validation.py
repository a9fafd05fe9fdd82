"""Plain data to pydantic models, with faults in this project's words."""

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator
from pydantic_core import InitErrorDetails, PydanticCustomError

from ustar.models.errors import MOST_FAULTS, Fault, InputError, pointer, show, unknown

_EXPECTED = {
    "dict_type": "a mapping",
    "model_type": "a mapping",
    "model_attributes_type": "a mapping",
    "list_type": "a list",
    "string_type": "text",
}


class Record(BaseModel):
    """A mapping with fixed keys. A key with no value counts as left out."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, strict=True, serialize_by_alias=True)

    @classmethod
    @cache
    def known(cls) -> tuple[str, ...]:
        return tuple(field.alias or name for name, field in cls.model_fields.items())

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        if strangers := [key for key in data if key not in cls.known()][:MOST_FAULTS]:
            raise ValidationError.from_exception_data(cls.__name__, [cls._stranger(k) for k in strangers])
        return {key: value for key, value in data.items() if value is not None}

    @classmethod
    def _stranger(cls, key: str) -> InitErrorDetails:
        detail = unknown("key", key, cls.known())
        if ")" in key:
            detail = f"unknown key {show(key)}; inside {{ }}, put an expression that has commas in quotes"
        return {"type": PydanticCustomError("key", "{text}", {"text": detail}), "loc": (key,), "input": key}

    @classmethod
    def read(cls, data: Any) -> Self:
        try:
            return cls.model_validate(data)
        except ValidationError as error:
            raise input_error(error.errors()) from None


def input_error(errors: Iterable[Mapping[str, Any]]) -> InputError:
    return InputError(*[Fault(pointer(*error["loc"]), _detail(error)) for error in errors][:MOST_FAULTS])


def _detail(error: Mapping[str, Any]) -> str:
    kind, message = error["type"], str(error["msg"])
    if kind == "missing":
        return f"the key {show(error['loc'][-1])} is required"
    if kind == "key":
        return message
    if kind == "value_error":
        return str(error["ctx"]["error"])
    expected = _EXPECTED.get(kind) or message.removeprefix("Input should be ")
    if expected == message:
        return f"found {show(error['input'])}; {message[0].lower()}{message[1:]}"
    return f"found {show(error['input'])}; expected {expected}"
