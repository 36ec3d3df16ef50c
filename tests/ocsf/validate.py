"""Checks a file of OCSF lines against the published schema. Prints each mistake, and exits 1 if there is any."""

import functools
import json
import sys

from jsonschema import Draft202012Validator
from ocsf_json_schema import OcsfJsonSchemaEmbedded, get_ocsf_schema

VERSION = "1.8.0"
PUBLISHED = get_ocsf_schema(version=VERSION)
SCHEMAS = OcsfJsonSchemaEmbedded(PUBLISHED)
SIBLINGS = {"activity_id": "activity_name", "category_uid": "category_name", "class_uid": "class_name"}


@functools.cache
def validator(name, profiles):
    """It covers types, enums, required and unknown attributes, and `at_least_one` and `just_one`."""
    return Draft202012Validator(SCHEMAS.get_class_schema(name, list(profiles)))


def beyond_json_schema(value, definition):
    """An enum's sibling must be its caption, or for Other must be there; and nothing may be deprecated."""
    for name, found in value.items():
        attribute = definition["attributes"][name]
        if "@deprecated" in attribute:
            yield f"{name} is deprecated"
        sibling = attribute.get("sibling") or SIBLINGS.get(name)
        if "enum" in attribute and sibling:
            caption = attribute["enum"][str(found)]["caption"]
            if sibling not in value or (found != 99 and value[sibling] != caption):
                yield f"{sibling} is {value.get(sibling)!r}, and {name} says {caption!r}"
        if attribute.get("object_type", "object") != "object":
            for item in found if attribute.get("is_array") else [found]:
                yield from beyond_json_schema(item, PUBLISHED["objects"][attribute["object_type"]])


def mistakes(record):
    name = SCHEMAS.lookup_class_name_from_uid(record["class_uid"])
    errors = validator(name, tuple(record["metadata"]["profiles"])).iter_errors(record)
    found = [f"{error.json_path}: {error.message[-200:]}" for error in errors]
    if record["metadata"]["version"] != VERSION:
        found.append("it is of another version")
    if record["type_uid"] != record["class_uid"] * 100 + record["activity_id"]:
        found.append("type_uid is not of its class and activity")
    return found or list(beyond_json_schema(record, PUBLISHED["classes"][name]))


number = failures = 0
with open(sys.argv[1], encoding="utf-8") as lines:
    for number, line in enumerate(lines, 1):
        for mistake in mistakes(json.loads(line)):
            failures += 1
            print(f"line {number}: {mistake}")
print(f"{number} records, {failures} mistakes")
sys.exit(failures > 0)
