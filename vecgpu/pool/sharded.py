"""One batch, split over workers: what the "async" and "ray" engines share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from functools import partial
from itertools import chain, pairwise
from multiprocessing.util import Finalize
from typing import Any

from gymnasium.error import UnregisteredEnv

from vecgpu.core.batch import AnyArray, Batch, Layout, Mask
from vecgpu.core.engine import Settings
from vecgpu.core.seeds import Seeds
from vecgpu.errors import WorkerError
from vecgpu.factory.env_factory import EnvFactory
from vecgpu.pool.buffers import batch_from, batch_layouts, blank
from vecgpu.pool.crew import Worker, answers, close_all, is_busy, tell_all
from vecgpu.pool.episodes import observation_spaces
from vecgpu.pool.host_engine import LoopEngine
from vecgpu.pool.info_table import InfoTable
from vecgpu.pool.messages import Failure, dumps, rngs_in
from vecgpu.pool.planner import Planner, portable_registry

# A `timeout` is meant for steps. Starting includes imports, which can take far longer.
_LEAST_TIME_TO_START = 60.0


class ShardedEngine(LoopEngine):
    is_on_one_machine = False

    def __init__(self, factory: EnvFactory, settings: Settings, num_workers: int) -> None:
        self.settings = settings
        self._is_forked = self.is_on_one_machine and settings.start_method == "fork"
        self._planner = Planner(factory, settings, self._is_forked)
        # How many times workers have been replaced.
        self._life = 0
        # For each attribute that was set, each worker's request. A replacement gets them too.
        self._set_attrs: dict[str, list[bytes]] = {}
        count = min(num_workers, settings.num_envs)
        bounds = [at * settings.num_envs // count for at in range(count + 1)]
        self._workers: list[Worker] = []
        # It runs once: at `close`, when this is collected, or at exit. Unlike `weakref.finalize`,
        # it also runs as a child of `multiprocessing` ends, and never in a fork of the caller.
        self._close_workers = Finalize(
            self, close_all, (self._workers, settings.timeout), exitpriority=0
        )
        try:
            for start, stop in pairwise(bounds):
                self._workers.append(self._start(range(start, stop), count))
            described = list(chain.from_iterable(self._build(self._workers)))
            single, batched = observation_spaces(described, settings.observation_mode)
            super().__init__(settings, single, described[0].action_space, described[0])
            self.batched_observation_space = batched
            self._arrays = self._allocate(batch_layouts(single, settings, settings.num_envs))
            self._use(batch_from(self._arrays, settings))
            self._attach(self._workers)
        except BaseException:
            with suppress(Exception):  # the first error is the one to show
                self.close()
            raise
        self._tables = [InfoTable(settings.num_envs, fields) for fields in self._batch.infos()]

    @abstractmethod
    def _start(self, copies: range, num_workers: int) -> Worker: ...

    def _allocate(self, layouts: list[Layout]) -> list[AnyArray]:
        return [blank(*layout) for layout in layouts]

    @abstractmethod
    def _send_attach(self, worker: Worker) -> None: ...

    @abstractmethod
    def _send_step(self, actions: list[AnyArray]) -> None: ...

    def reset(self, seeds: Seeds, mask: Mask | None, options: dict[str, Any] | None) -> Batch:
        # This may raise, with the envs intact.
        requests = _requests("reset", [(seeds, mask, options)] * len(self._workers))
        return self._reset_by(partial(self._reset, requests, mask), mask)

    def _reset(self, requests: list[bytes], mask: Mask | None) -> None:
        # A mask would leave a replacement's other copies without a reset.
        if mask is None or mask.all():
            self._replace_lost()
        self._ask_all(requests)
        self._merge_infos()

    def _begin_step(self, actions: list[AnyArray]) -> None:
        if any(map(is_busy, self._workers)):
            self._settle()
            self._check_none_lost()
        self._update_configs()
        self._send_step(actions)

    def _finish_step(self, timeout: float | None) -> None:
        self._collect(self._workers, self.settings.timeout if timeout is None else timeout)
        self._merge_infos()

    def _from_every_copy(self, method: str, *args: Any) -> tuple[Any, ...]:
        requests = _requests(method, [args] * len(self._workers))
        return tuple(chain.from_iterable(self._ask_all(requests)))

    def set_attr(self, name: str, values: list[Any]) -> None:
        arguments = [(name, values[worker.rows]) for worker in self._workers]
        requests = _requests("set_attr", arguments)
        self._ask_all(requests)
        if rngs := rngs_in(values):  # whose streams a replacement must not repeat
            requests = _requests("set_attr", arguments, rngs)
        self._set_attrs.pop(name, None)
        self._set_attrs[name] = requests

    def _load(self, snapshot: Mapping[str, Any]) -> None:
        self._replace_lost()
        for is_trial in (True, False):
            self._ask_all([dumps(("load", (snapshot, is_trial)))] * len(self._workers))

    def close(self) -> None:
        self._close_workers()

    def _build(self, workers: list[Worker]) -> list[Any]:
        timeout = self.settings.timeout and max(self.settings.timeout, _LEAST_TIME_TO_START)
        planner = self._planner
        if not self._is_forked:
            planner.survey(lambda request: self._ask(workers, [request] * len(workers), timeout)[0])
        try:
            return self._construct(workers, timeout)
        except UnregisteredEnv:
            if planner.plan.registry:
                raise
        planner.plan.registry = list(portable_registry())
        self._settle()
        return self._construct(workers, timeout)

    def _construct(self, workers: list[Worker], timeout: float | None) -> list[Any]:
        """A generator's own stream goes to the first worker that uses it, and to no other."""
        plan = self._planner.plan
        every = range(len(plan.rngs))
        if self._life or not every or len(set(map(id, plan.factory.factories))) < 2:
            requests = [
                self._build_request(w.copies, every if self._life or w.copies.start else ())
                for w in workers
            ]
            return self._ask(workers, requests, timeout)
        # Each factory may have a generator of its own, as only calling it shows.
        results, taken = [], set[int]()
        for worker in workers:
            results += self._ask([worker], [self._build_request(worker.copies, taken)], timeout)
            taken.update(*self._ask([worker], [dumps(("rngs_in_use", ()))], timeout))
        return results

    def _build_request(self, copies: range, taken: Container[int]) -> bytes:
        neighbours = self.settings.num_envs if self.is_on_one_machine else len(copies)
        plan = None if self._is_forked else self._planner.plan
        return dumps(("build", (plan, copies, neighbours, self._life, taken)), self._planner.reduce)

    def _attach(self, workers: list[Worker]) -> None:
        for worker in workers:
            worker.arrays = self._arrays
            self._send_attach(worker)
        self._collect(workers, self.settings.timeout)

    def _update_configs(self) -> None:
        if update := self._planner.mirror.update():
            tell_all(self._workers, dumps(("update_configs", (update,))))
            self._collect([w for w in self._workers if not w.is_lost], self.settings.timeout)

    def _check_none_lost(self) -> None:
        for worker in self._workers:
            if worker.is_lost:
                raise WorkerError(worker.how_lost)

    def _replace_lost(self) -> None:
        self._settle()
        tell_all(self._workers, dumps(("ping", ())))  # one may have died since its last answer
        self._settle()
        lost = [at for at, worker in enumerate(self._workers) if worker.is_lost]
        if not lost:
            return
        self.is_ready = False
        self._life += 1
        fresh: list[Worker] = []
        try:
            for at in lost:
                self._workers[at] = self._start(self._workers[at].copies, len(self._workers))
                fresh.append(self._workers[at])
            self._build(fresh)
            self._attach(fresh)
            for requests in self._set_attrs.values():
                self._ask(fresh, [requests[at] for at in lost])
        except BaseException:
            for worker in fresh:
                worker.lose("could not start")
            raise

    def _ask_all(self, requests: list[bytes]) -> list[Any]:
        try:
            self._settle()
            self._check_none_lost()
            self._update_configs()
            return self._ask(self._workers, requests)
        finally:
            self.is_ready &= not any(worker.is_lost for worker in self._workers)

    def _ask(
        self, workers: list[Worker], requests: list[bytes], timeout: float | None = None
    ) -> list[Any]:
        for worker, request in zip(workers, requests, strict=True):
            worker.send(request)
        return self._collect(workers, timeout or self.settings.timeout)

    def _collect(self, workers: list[Worker], timeout: float | None) -> list[Any]:
        """Every worker's result. The first fault raises at once, and the rest stay busy."""
        results = {}
        for worker, result in answers(workers, timeout):
            if isinstance(result, Failure):
                raise result.exception()
            if isinstance(result, WorkerError):
                raise result
            results[worker] = result
        return [results[worker] for worker in workers]

    def _settle(self) -> None:
        """Discard the answers that a fault or an interrupt has left unread."""
        list(answers(self._workers, self.settings.timeout))

    def _merge_infos(self) -> None:
        for at, table in enumerate(self._tables):
            table.clear()
            for worker in self._workers:
                if worker.infos[at]:
                    table.merge(worker.rows, worker.infos[at])


def _requests(
    method: str, arguments: list[tuple[Any, ...]], used: Iterable[Any] = ()
) -> list[bytes]:
    """One for each worker. All but the first to get a generator are told to reseed it."""
    requests: list[bytes] = []
    taken = set(map(id, used))
    for at, args in enumerate(arguments):
        if at and args is arguments[at - 1] and not taken:
            requests.append(requests[-1])
            continue
        rngs = rngs_in(args)
        requests.append(dumps((method, args, *[(rng, id(rng) in taken) for rng in rngs])))
        taken.update(map(id, rngs))
    return requests
