"""The checks on a backend for one conformance case: results, memory use, reruns and threads."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np

from ...graph.builder.network import Network
from ...graph.constant import Array, Constant
from ...graph.graph import rewired
from ...graph.tensor import Tensor
from ...registry.backend import REFERENCE
from ...runtime.load import load
from ...runtime.loaded_network import LoadedNetwork
from ...runtime.selection import OptimizedNetwork, Selection, optimize
from ..cases import Case
from ..cases.siblings import SiblingCase
from ..cases.symbolic import SIZES, SymbolicCase
from ..declared import Precisions, declared
from ..isolation import begin
from ..subject import Subject
from .leaks import Ledger, leak
from .report import CheckName
from .verifying import Arrays, Verifier
from .watching import MemoryWatch, with_guard_bytes

_CONCURRENT_ROUNDS = 4
_UNWRITTEN = "the result depends on what its output or scratch memory held before the run: "


class BrokenContract(Exception):
    def __init__(self, check: CheckName, detail: str):
        self.check, self.detail = check, detail


class CaseTrial:
    """Runs one conformance case on one backend. The first check that fails raises BrokenContract.

    It checks the results, stray writes, unwritten outputs, repeated and concurrent runs, the same
    network with other weights, other sizes if the case has symbolic ones, and leaks.
    """

    def __init__(self, subject: Subject, case: Case):
        self._subject, self._case, self._runtime = subject, case, subject.runtime
        self.network = case.network()
        self.check: CheckName = "builds"
        self.precisions: Precisions = {}

    def run(self, claim_only: bool) -> str | None:
        """Run the checks. Return the backend's reason if it refuses the case, or None for a pass.

        A failed check raises BrokenContract. `claim_only` stops once the backend accepts the case.
        """
        self._start("builds")
        with (
            ExitStack() as afterwards,
            self._subject.select(memory_strategy=with_guard_bytes) as selection,
        ):
            backend = next(iter(selection))
            watch = afterwards.enter_context(closing(MemoryWatch(backend)))
            optimized = _optimize(self.network, selection)
            if (refusal := self._refusal(optimized)) or claim_only:
                return refusal
            loaded = self._runtime.load(optimized)
            self._tolerances = self._case.tolerances()
            self._verifier = self._verifier_of(optimized)
            self.precisions = self._verifier.precisions
            self._consult_reference()
            self._first_run(loaded, watch)
            self._later_runs(loaded, watch)
            self._concurrent_runs(loaded, watch)
        self._other_weights()
        if isinstance(self._case, SymbolicCase):
            self._several_sizes(self._case)
        self._start("frees memory")
        self._require(leak(self._cycle, lambda: backend.call("allocated_bytes", int) or 0))
        return None

    def _start(self, check: CheckName) -> None:
        self.check = check
        begin(f"the check {check!r}")

    def _require(self, wrong: str | None, sentence: str = "{}") -> None:
        if wrong:
            raise BrokenContract(self.check, sentence.replace("{}", wrong))

    def _refusal(self, optimized: OptimizedNetwork) -> str | None:
        """Return why the backend refused the case, or None if it accepted it.

        It must take at least one layer of a "chain" case, which tests several layers together. Of
        any other case it must take all, except Transposes that are not themselves under test.
        """
        rows, own = optimized.placement, self._subject.id
        left = [row for row in rows if row.backend != own]
        # Transposes are put in for a backend that prefers a layout, and need not be its own.
        needed = [row for row in left if row.type != "Transpose" or row.type == self._case.layer]
        if len(left) < len(rows) and (not needed or self._case.layer == "chain"):
            return None
        reasons = (reason for row in needed or left for _, reason in row.refusals)
        return next(reasons, "") or "it was left no layer to run"

    def _verifier_of(self, optimized: OptimizedNetwork) -> Verifier:
        precisions = declared(optimized, {self._subject.id: self._subject.precision})
        return Verifier(optimized, self._tolerances, precisions, self._subject.fold)

    def _consult_reference(self) -> None:
        """Generate two sets of inputs, and store the outputs that `ref` gives for them.

        Each set is run from a fresh state, and the second also from the state that the first
        leaves.
        """
        seeds = (self._subject.seed, self._subject.seed + 1)
        self._inputs = [self._verifier.fed(self._case.inputs(seed)) for seed in seeds]
        with self._runtime.select([REFERENCE]) as selection:
            reference = self._runtime.load(_optimize(self.network, selection))
            first, self._continued = map(reference.run, self._inputs)
            stateful = bool(self.network.variables)
            second = _afresh(reference, self._inputs[1]) if stateful else self._continued
        self._expected = [first, second]

    def _mismatch(self, outputs: Arrays, which: int) -> str | None:
        return self._verifier.mismatch(outputs, self._expected[which], self._inputs[which])

    def _first_run(self, loaded: LoadedNetwork, watch: MemoryWatch) -> None:
        self._start("results")
        watch.fill(0)
        with watch.guarding() as offences:
            outputs = loaded.run(self._inputs[0])
        if offences:
            raise BrokenContract(*offences[0])
        if wrong := self._mismatch(outputs, 0):
            watch.fill(0xFF)
            again = _afresh(loaded, self._inputs[0])
            if any(outputs[name].tobytes() != again[name].tobytes() for name in outputs):
                raise BrokenContract("outputs written", _UNWRITTEN + wrong)
            raise BrokenContract("results", wrong)

    def _later_runs(self, loaded: LoadedNetwork, watch: MemoryWatch) -> None:
        self._start("second run")
        outputs = loaded.run(self._inputs[1])
        wrong = self._verifier.mismatch(outputs, self._continued, self._inputs[1])
        self._require(wrong, "the first run was right, but with new data {}")
        self._start("outputs written")
        watch.fill(0xFF)  # NaN in every floating-point type.
        self._require(self._mismatch(_afresh(loaded, self._inputs[0]), 0), _UNWRITTEN + "{}")

    def _concurrent_runs(self, loaded: LoadedNetwork, watch: MemoryWatch) -> None:
        def rounds(thread: int) -> list[tuple[Arrays, int]]:
            turns = [(thread + turn) % 2 for turn in range(_CONCURRENT_ROUNDS)]
            return [(_afresh(loaded, self._inputs[which]), which) for which in turns]

        self._start("concurrent runs")
        interval = sys.getswitchinterval()
        sys.setswitchinterval(1e-6)
        try:
            with watch.in_lockstep(2), ThreadPoolExecutor(2) as pool:
                runs = [run for thread in pool.map(rounds, (0, 1)) for run in thread]
        finally:
            sys.setswitchinterval(interval)
        for outputs, which in runs:
            self._require(
                self._mismatch(outputs, which),
                "runs are right alone, but with two at once {}. "
                "What a run changes must be made in `bind`, or be scratch memory.",
            )

    def _other_weights(self) -> None:
        self._start("other weights")
        inputs, case = self._inputs[0], self._case
        others = [(f"the values of a constant ({x.info})", n) for x, n in _reweighted(self.network)]
        if isinstance(case, SiblingCase):
            others += [(f"its {what}", sibling.network()) for what, sibling in case.siblings()]
        for difference, network in others:
            with self._runtime.select([REFERENCE]) as selection:
                expected = self._runtime.load(_optimize(network, selection)).run(inputs)
            with self._subject.select() as selection:
                optimized = _optimize(network, selection)
                outputs = self._runtime.load(optimized).run(inputs)
                self._require(
                    self._verifier_of(optimized).mismatch(outputs, expected, inputs),
                    f"in a second model that differs only in {difference}, {{}}. "
                    "A cache's key must cover all that its entry holds.",
                )

    def _several_sizes(self, case: SymbolicCase) -> None:
        self._start("several sizes")
        subject, source, runtime = self._subject, case.model(), self._runtime
        with (
            load(source, [REFERENCE], passes=False, runtime=runtime) as reference,
            load(
                source,
                subject.order,
                subject.options,
                passes=False,
                late_failure="error",
                runtime=runtime,
            ) as model,
        ):
            for index, sizes in enumerate(SIZES):
                inputs = self._verifier.fed(case.inputs_at(sizes, subject.seed + index))
                outputs, expected = (
                    dict(zip(self._tolerances, each.run(inputs).values(), strict=True))
                    for each in (model, reference)
                )
                shapes = " and ".join(str(list(x.shape)) for x in inputs.values())
                self._require(
                    self._verifier.mismatch(outputs, expected, None),
                    f"in run {index + 1} of one model, on {shapes}, {{}}. "
                    "The plans of a model share its model context, so keep no size there.",
                )

    def _cycle(self, ledger: Ledger) -> None:
        with ExitStack() as counting, self._subject.select() as selection:
            counting.enter_context(ledger.counting(next(iter(selection)).memory))
            self._runtime.load(_optimize(self._case.network(), selection)).run(self._inputs[0])


def _optimize(network: Network, selection: Selection) -> OptimizedNetwork:
    return optimize(network, selection, passes=False, late_failure="error")


def _afresh(loaded: LoadedNetwork, inputs: Mapping[str, Array]) -> dict[str, Array]:
    return loaded.run(inputs, state=loaded.new_state())


def _reweighted(network: Network) -> Iterator[tuple[Tensor, Network]]:
    """Yield (constant, a copy of the network with its values changed), for up to three constants.

    They are the first, second and last. The later half of the values is rotated by one place, so
    they stay valid, and a backend that keys a cache on their sum or prefix is caught.
    """
    constants = [x for layer in network for x in layer.inputs if x.constant and x.info.size]
    for tensor in dict.fromkeys(constants[:2] + constants[-1:]):
        values = tensor.value.flatten()
        start = values.size // 2 if values.size > 3 else 0
        values[start:] = np.roll(values[start:], 1)
        if values.size == 1 and tensor.info.is_float:
            values *= values.dtype.type(1.5)
        if values.tobytes() != tensor.value.tobytes():
            other = Tensor(tensor.name, tensor.info, Constant.of(values.reshape(tensor.shape)))
            layers = [rewired(layer, {tensor: other}) for layer in network]
            changed = Network.of(network.inputs, layers, network.outputs)
            changed.variables = network.variables
            yield tensor, changed
