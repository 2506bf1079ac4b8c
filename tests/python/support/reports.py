"""Comparing a command's JSON with what a release wrote."""


def fields(report):
    """Its format and version, and the path and type of everything in it that is not null."""
    return {(report["format"], report["version"]), *_typed_paths(report, "")}


def _typed_paths(value, path):
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _typed_paths(item, f"{path}.{key}")
    elif isinstance(value, list):
        yield path, list
        for item in value:
            yield from _typed_paths(item, f"{path}[]")
    elif value is not None:
        yield path, float if type(value) is int else type(value)
