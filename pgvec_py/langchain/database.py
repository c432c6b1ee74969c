"""Runs a store's statements on an engine of either kind, for callers of either kind."""

from collections.abc import Callable
from typing import Concatenate, ParamSpec, TypeVar

from langchain_core.runnables.config import run_in_executor
from sqlalchemy import URL, Connection, Engine, create_engine, make_url
from sqlalchemy.ext.asyncio import AsyncEngine

P = ParamSpec("P")
T = TypeVar("T")

# Whatever the engine's own level, the preparation is one transaction that sees what other workers have just made.
PREPARATION_LEVEL = "READ COMMITTED"


class Database:
    """Gives each piece of work a transaction, once `prepare` has had one.

    A synchronous engine is prepared at once. An asynchronous one waits for its first use, since only that has a loop.
    """

    def __init__(self, connection: str | URL | Engine | AsyncEngine, prepare: Callable[[Connection], None]) -> None:
        if isinstance(connection, str | URL):
            connection = create_engine(make_url(connection).set(drivername="postgresql+psycopg"))
        self.engine = connection
        self._prepare = prepare
        self._prepared = False
        if not isinstance(connection, AsyncEngine):
            with connection.execution_options(isolation_level=PREPARATION_LEVEL).begin() as transaction:
                prepare(transaction)

    def run(self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        with self.synchronous_engine().begin() as transaction:
            return work(transaction, *args, **kwargs)

    async def arun(self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs) -> T:
        if not isinstance(self.engine, AsyncEngine):
            return await run_in_executor(None, lambda: self.run(work, *args, **kwargs))
        if not self._prepared:
            async with self.engine.execution_options(isolation_level=PREPARATION_LEVEL).begin() as transaction:
                await transaction.run_sync(self._prepare)
            self._prepared = True
        async with self.engine.begin() as transaction:
            return await transaction.run_sync(work, *args, **kwargs)

    def synchronous_engine(self) -> Engine:
        """Returns the engine, or refuses a synchronous call on an asynchronous one."""
        if isinstance(self.engine, AsyncEngine):
            raise TypeError(
                "this store has an asynchronous engine: await its asynchronous methods, such as aadd_texts and"
                " asimilarity_search, or give it a URL, which serves both kinds"
            )
        return self.engine
