"""Spares libraries the work that they would repeat in each of the tests' sweeps. No result changes."""

import os
import sqlite3
from contextlib import suppress
from functools import cache
from importlib import metadata

from hydra.core.config_store import ConfigStore


def in_every_process():
    os.fsync = os.fstat  # no test cuts the power, and each sweep would wait for the disk many times
    ConfigStore.__deepcopy__ = lambda store, _: store  # Hydra copies all its schemas for each look at a config group


def in_the_driver():
    import importlib_metadata
    import jinja2
    from mlflow.store.db import utils
    from sqlalchemy import event
    from sqlalchemy.dialects.sqlite.pysqlite import SQLiteDialect_pysqlite as Dialect
    from sqlalchemy.engine import Engine
    from sqlalchemy.util import LRUCache

    statements, templates, compile_template = LRUCache(2000), {}, jinja2.Environment.compile

    @event.listens_for(Engine, "engine_connect")
    def share_compiled_statements(connection):
        """SQLAlchemy compiles each statement once for each store, and every test has a new store."""
        connection.execution_options(compiled_cache=statements)

    @event.listens_for(Engine, "connect")
    def commit_without_waiting_for_the_disk(connection, _):
        with suppress(sqlite3.DatabaseError):  # some tests damage the store
            connection.execute("PRAGMA synchronous=OFF")

    def compiled_once(environment, *arguments, **options):
        key = repr((environment.autoescape, environment.trim_blocks, environment.lstrip_blocks, arguments, options))
        if key not in templates:
            templates[key] = compile_template(environment, *arguments, **options)
        return templates[key]

    Dialect.__eq__, Dialect.__hash__ = lambda one, other: type(one) is type(other), lambda _: 0  # part of the key
    jinja2.Environment.compile = compiled_once
    utils._get_latest_schema_revision = cache(utils._get_latest_schema_revision)
    for module in (metadata, importlib_metadata):  # a registered model's requirements are looked up twice
        module.version = cache(module.version)
