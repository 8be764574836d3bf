"""The JSON files of runs and audits are all read here, and come out in today's format whatever theirs is."""

from collections.abc import Callable
from typing import Any

from vitspur import files
from vitspur.buckets import Location
from vitspur.errors import InputError
from vitspur.results import migration

RUN_VERSION = 2
AUDIT_VERSION = 2

Content = dict[str, Any]


def read_run_config(path: Location) -> Content:
    return _migrated(read_run_file(path, "provenance"), migration.run_config)


def read_run_results(path: Location) -> Content:
    return _migrated(read_run_file(path, "splits"), migration.run_results)


def read_run_evaluation(path: Location) -> Content:
    return _migrated(read_run_file(path, "settings"), migration.run_evaluation)


def read_run_file(path: Location, required_key: str) -> Content:
    content = files.read_json(path)
    if content.get("format") == files.AUDIT_FORMAT:
        raise InputError(f"{path.parent} holds an audit, not a run. Use another --workdir, or `vitspur audit` again.")
    files.check_version(path, content, RUN_VERSION)
    if content.get("format_version") is None or required_key not in content:
        raise InputError(f"{path} was not written by vitspur. Use another --workdir.")
    return content


def read_audit_config(path: Location) -> Content:
    """Returns nothing if the file is missing, or is no audit's."""
    content = files.read_json(path) if path.is_file() else {}
    if content.get("format") != files.AUDIT_FORMAT:
        return {}
    files.check_version(path, content, AUDIT_VERSION)
    return _migrated(content, lambda config: migration.audit_config(config, path.parent))


def read_results(path: Location) -> Content:
    """Returns the results of an audit or of a run. Each is held to the version of its own kind."""
    content = files.read_json(path)
    if "audit" not in content:
        return read_run_results(path)
    files.check_version(path, content, AUDIT_VERSION)
    return _migrated(content, migration.audit_results)


def _migrated(content: Content, from_version_1: Callable[[Content], Content]) -> Content:
    if content.get("format_version") == 1:
        return from_version_1(content) | {"format_version": 2}
    return content
