"""An ordered map over Ray actors.

The retries are here, since Ray's own do not serve. A task on a GPU gets a new process and would load the
model anew, or else its process outlives us and keeps that GPU's memory. An actor's call is retried only on
that actor: once its node is lost, a few retries are spent before Ray notices, and endless ones wait for
room that the other workers hold.
"""

import pickle
import sys
from collections import deque
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import Any, Generic, TypeVar

from neural_coherence._cluster.shipping import is_installed, pack
from neural_coherence._cluster.worker import Resources, Worker, reservation
from neural_coherence._errors import CoherenceError, require

State = TypeVar("State")
Result = TypeVar("Result")
Job = Callable[[State, Any], Result]
Answer = bytes | Exception | str  # the result, what was raised, or how the worker died

ATTEMPTS = 3
PATIENCE_SECONDS = 30.0  # without any worker, between two lines that say so


class Pool(Generic[State]):
    """Workers that each hold `prepare(device)`, sized for `expected` items. Use it while `connected`."""

    def __init__(self, prepare: Callable[[str], State], device: object = None, expected: int = 1) -> None:
        self._ray, packed = require("ray", "ray"), pack(prepare)
        self._needs = needs = reservation(self._nodes(), device, expected, len(packed))
        self._actor = self._ray.remote(num_cpus=needs["CPU"], num_gpus=needs["GPU"])(Worker)
        paths = [path for path in sys.path if not is_installed(path)]
        self._arguments = self._ray.put(packed), needs, str(Path.cwd()), paths
        self._free: dict[Any, Any] = {}  # workers, by a call that ends once they are up
        self._busy: dict[Any, tuple[Any, int]] = {}  # workers and their items' indices, by call
        self._grow(expected)

    def close(self) -> None:
        self._stop_free()
        while self._busy:
            self._ray.kill(self._busy.popitem()[1][0])

    def map(self, job: Job[State, Result], items: Sequence[object]) -> Generator[Result, None, None]:
        """The results in order. What `job` raises is raised here, once the results before it are out."""
        shipped, waiting, attempts = self._ray.put(pack(job)), deque(range(len(items))), [0] * len(items)
        answers: dict[int, Answer] = {}
        try:
            for position, item in enumerate(items):
                while position not in answers:
                    self._grow(len(waiting) + len(self._busy))
                    call = self._wait([*(self._free if waiting else ()), *self._busy])
                    if call in self._free:
                        worker, index = self._free.pop(call), waiting.popleft()
                        self._busy[worker.run.remote(shipped, items[index])] = worker, index
                        attempts[index] += 1
                    elif call in self._busy:
                        index, answer = self._busy[call][1], self._answer(call)
                        if isinstance(answer, str) and attempts[index] < ATTEMPTS:
                            waiting.appendleft(index)
                        else:
                            answers[index] = answer
                if isinstance(answer := answers.pop(position), str):
                    raise CoherenceError(f"{ATTEMPTS} Ray workers died on {item}. Ray says: {answer}")
                if isinstance(answer, Exception):
                    raise answer
                yield pickle.loads(answer)
        finally:
            if self._busy:
                self.close()

    def _grow(self, wanted: int) -> None:
        """As far as there is room now. At least one, since a request makes an autoscaler add a node."""
        room = sum(min(node.get(k, 0) // n for k, n in self._needs.items() if n) for node in self._nodes())
        for _ in range(min(wanted, max(1, int(room))) - len(self._free) - len(self._busy)):
            worker = self._actor.remote(*self._arguments)
            self._free[worker.ready.remote()] = worker

    def _wait(self, calls: list[Any]) -> Any:
        ended, _ = self._ray.wait(calls, timeout=PATIENCE_SECONDS)
        if not ended and not self._busy:
            print(f"Waiting for Ray to start a worker with {self._needs}. See `ray status`.", file=sys.stderr)
        return next(iter(ended), None)

    def _answer(self, call: Any) -> Answer:
        answer: Answer
        try:
            answer = self._ray.get(call)
        except self._ray.exceptions.RayTaskError as error:
            answer = error.cause if isinstance(error.cause, CoherenceError) else error
        except self._ray.exceptions.RayError as error:
            self._ray.kill(self._busy.pop(call)[0])
            self._stop_free()  # they may have gone with the same node, and would use up the item's attempts
            return " ".join(str(error).split())[-500:]
        worker, _ = self._busy.pop(call)
        self._free[worker.ready.remote()] = worker
        return answer

    def _stop_free(self) -> None:
        while self._free:
            self._ray.kill(self._free.popitem()[1])

    def _nodes(self) -> list[Resources]:
        return [node["Resources"] for node in self._ray.nodes() if node["Alive"]]
