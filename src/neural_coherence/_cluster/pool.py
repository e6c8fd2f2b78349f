"""Hand out items one at a time, and hand them out again when a worker dies."""

import pickle
import sys
import time
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from neural_coherence._cluster.layout import Node, share_of
from neural_coherence._cluster.shipping import is_installed, pack
from neural_coherence._cluster.worker import Raised, Worker
from neural_coherence._errors import CoherenceError, require

State = TypeVar("State")
Item = TypeVar("Item")
Result = TypeVar("Result")

ATTEMPTS = 3
PATIENCE_SECONDS = 30.0  # without any worker, between two lines that say so


@dataclass(eq=False)
class _Handle:
    """The driver's view of a worker."""

    actor: Any
    call: Any  # the one that it is busy with, if any
    is_ready: bool = False
    held: deque[int] = field(default_factory=deque)  # positions of the items that it has not answered


class _Agenda:
    """Where each item of one `map` stands, by position."""

    def __init__(self, items: Sequence[object]) -> None:
        self.items = items
        self.waiting = deque(range(len(items)))
        self.answers: dict[int, Any] = {}
        self.unanswered = len(items)
        self._deaths: Counter[int] = Counter()

    def deal(self, held: deque[int], spare: int | None) -> list[object]:
        """Add an item to `held` if it has none, and one to look ahead to while over `spare` are waiting."""
        before = len(held)
        if not held and self.waiting:
            held.append(self.waiting.popleft())
        # An item that has seen a death goes alone, so that the next one is not blamed on its neighbour.
        is_plenty = spare is not None and len(self.waiting) > spare
        if is_plenty and not (self._deaths[held[0]] or self._deaths[self.waiting[0]]):
            held.append(self.waiting.popleft())
        return [self.items[position] for position in list(held)[before:]]

    def answer(self, position: int, answer: object) -> None:
        self.answers[position] = answer
        self.unanswered -= 1

    def take_back(self, held: deque[int], cause: str) -> None:
        for position in reversed(held):
            self._deaths[position] += 1
            if self._deaths[position] < ATTEMPTS:
                self.waiting.appendleft(position)
            else:
                message = f"{ATTEMPTS} Ray workers died on {self.items[position]}. {cause}"
                self.answer(position, Raised(CoherenceError(message)))


class Pool(Generic[State]):
    """Workers that each hold `prepare(device)`, which is shipped once. Use it while `connected`.

    Args:
        device: "cpu" or "cuda". By default there is a worker for each GPU, if the cluster has any.
        expected: How many items will come, so that a short first `map` starts the workers for all.
    """

    def __init__(self, prepare: Callable[[str], State], device: object = None, expected: int = 1) -> None:
        self._ray = require("ray", "ray")
        packed = pack(prepare)
        self._prepare, self._size = self._ray.put(packed), len(packed)
        self._device = None if device is None else str(device)
        self._workers: list[_Handle] = []
        self._failed_starts, self._last_word = 0, time.monotonic()
        self._most, self._share = expected, share_of(self._nodes(), self._device, expected, self._size)
        self._hire(expected)

    def close(self) -> None:
        for worker in list(self._workers):
            self._dismiss(worker)

    def map(
        self,
        job: Callable[[State, Iterator[Item]], Iterator[Result]],
        items: Sequence[Item],
        looks_ahead: bool = False,
    ) -> Generator[Result, None, None]:
        """The results in order. `job` yields one for each item; if it `looks_ahead`, it may take one more.

        A `CoherenceError` that the job raises is raised here, once the results before it are out.
        """
        self._divide_for(len(items))
        agenda, shipped = _Agenda(items), self._ray.put(pack(job))
        try:
            for position in range(len(items)):
                self._hand_out(agenda, shipped, looks_ahead)
                while position not in agenda.answers:
                    self._listen(agenda)
                    self._hand_out(agenda, shipped, looks_ahead)
                yield _opened(agenda.answers.pop(position))
        finally:
            for worker in [one for one in self._workers if one.held]:
                self._dismiss(worker)

    def _divide_for(self, items: int) -> None:
        self._most = max(self._most, items)
        if (share := share_of(self._nodes(), self._device, self._most, self._size)) != self._share:
            self.close()
            self._share = share

    def _hire(self, items: int) -> None:
        """As many as the cluster has room for now: it may have grown or shrunk."""
        share, paths = self._share, [path for path in sys.path if not is_installed(path)]
        for _ in range(min(items, share.places(self._nodes())) - len(self._workers)):
            kind = self._ray.remote(num_cpus=share.cpus, num_gpus=share.gpus)(Worker)
            actor = kind.remote(share, str(Path.cwd()), paths)
            self._workers.append(_Handle(actor, actor.start.remote(self._prepare)))

    def _dismiss(self, worker: _Handle) -> None:
        self._workers.remove(worker)
        self._ray.kill(worker.actor)

    def _hand_out(self, agenda: _Agenda, job: object, looks_ahead: bool) -> None:
        if agenda.waiting:
            self._hire(agenda.unanswered)
        spare = len(self._workers) - 1 if looks_ahead else None  # one for each of the others
        for worker in self._workers:
            if worker.call is None and (worker.held or agenda.waiting):
                worker.call = worker.actor.step.remote(job, agenda.deal(worker.held, spare))

    def _listen(self, agenda: _Agenda) -> None:
        busy = {worker.call: worker for worker in self._workers if worker.call is not None}
        finished, _ = self._ray.wait(list(busy), timeout=1)
        for call in finished:
            self._receive(busy[call], agenda)
        if any(worker.is_ready for worker in self._workers) or finished:
            self._last_word = time.monotonic()
        elif time.monotonic() - self._last_word > PATIENCE_SECONDS:
            self._last_word = time.monotonic()
            print(f"Waiting for Ray to start a worker with {self._share}. See `ray status`.", file=sys.stderr)

    def _receive(self, worker: _Handle, agenda: _Agenda) -> None:
        errors = self._ray.exceptions
        try:
            answer = pickle.loads(self._ray.get(worker.call))
        except (errors.RayActorError, errors.OutOfMemoryError, errors.ObjectLostError) as error:
            self._bury(worker, agenda, f"Ray says: {' '.join(str(error).split())[-500:]}")
            return
        worker.call = None
        if not worker.is_ready:
            _opened(answer)
            worker.is_ready, self._failed_starts = True, 0
            return
        agenda.answer(worker.held.popleft(), answer)
        if isinstance(answer, Raised):  # its job has ended
            agenda.waiting.extendleft(worker.held)
            self._dismiss(worker)

    def _bury(self, worker: _Handle, agenda: _Agenda, cause: str) -> None:
        self._failed_starts += not worker.is_ready
        is_hopeless = self._failed_starts >= ATTEMPTS * len(self._workers)
        self._dismiss(worker)
        if is_hopeless and not any(one.is_ready for one in self._workers):
            raise CoherenceError(
                f"Ray's workers die as they start. Each needs this package, and room for the model. {cause}"
            )
        agenda.take_back(worker.held, cause)

    def _nodes(self) -> list[Node]:
        return [node["Resources"] for node in self._ray.nodes() if node["Alive"]]


def _opened(answer: Any) -> Any:
    if isinstance(answer, Raised):
        raise answer.error
    return answer
