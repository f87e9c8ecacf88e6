"""Reads a file of [schema's path, TOML text] pairs, and prints what each text breaks."""

import json
import sys
import tomllib
from functools import cache
from pathlib import Path

from jsonschema import Draft7Validator


@cache
def validator(path: str) -> Draft7Validator:
    schema = json.loads(Path(path).read_text())
    Draft7Validator.check_schema(schema)
    return Draft7Validator(schema, format_checker=Draft7Validator.FORMAT_CHECKER)


def broken(schema: str, text: str) -> list[str]:
    try:
        errors = validator(schema).iter_errors(tomllib.loads(text))
    except tomllib.TOMLDecodeError:
        return ["syntax"]
    # The schema `false` has no keyword.
    return sorted({str(error.validator or "false") for error in errors})


cases = json.loads(Path(sys.argv[1]).read_text())
print(json.dumps([broken(schema, text) for schema, text in cases]))
