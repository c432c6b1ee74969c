"""Only `pgvec_py.sqlalchemy.internals` uses SQLAlchemy's private names, so a new release is checked in one place."""

import ast
import importlib
from pathlib import Path

import pytest

import pgvec_py

PACKAGE = Path(pgvec_py.__file__).parent
FILES = [*PACKAGE.glob("sqlalchemy/*.py"), *PACKAGE.glob("langchain/*.py"), PACKAGE / "alembic.py"]
MODULES = sorted(str(path.relative_to(PACKAGE)) for path in FILES if path.name != "internals.py")
PUBLIC = {"_mapping"}  # Row documents it: the underscore only keeps it apart from the names of columns


def is_private(name):
    return name.startswith("_") and not name.startswith("__") and name not in PUBLIC


def foreign_names(tree):
    """Yields each name that is imported, or looked up on an object other than `self`."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(value=owner, attr=name) if ast.unparse(owner) != "self":
                yield name
            case ast.Call(func=ast.Name("getattr" | "hasattr" | "setattr"), args=[_, ast.Constant(name), *_]):
                yield name
            case ast.alias(name=name):
                yield from name.split(".")


def inherited_names(tree, module):
    """Yields each name that a class uses or defines, and that it also inherits from SQLAlchemy."""
    for definition in tree.body:
        if isinstance(definition, ast.ClassDef):
            bases = [
                base for base in getattr(module, definition.name).__mro__ if base.__module__.startswith("sqlalchemy")
            ]
            inherited = {name for base in bases for name in (*vars(base), *vars(base).get("__annotations__", ()))}
            used = {getattr(node, field, None) for node in ast.walk(definition) for field in ("attr", "name", "id")}
            yield from used & inherited


@pytest.mark.parametrize("path", MODULES)
def test_no_private_name_of_sqlalchemy_is_used(path):
    tree = ast.parse((PACKAGE / path).read_text())
    module = importlib.import_module("pgvec_py." + path.removesuffix(".py").replace("/", "."))
    names = {*foreign_names(tree), *inherited_names(tree, module)}
    # A class may use its own private attributes on another of its instances.
    own = {node.name for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)}
    own |= {ast.unparse(node.target) for node in ast.walk(tree) if isinstance(node, ast.AnnAssign)}
    own -= set(inherited_names(tree, module))
    assert not set(filter(is_private, names - own))
