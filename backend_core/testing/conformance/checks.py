"""Everything that is asked of a backend on one case, in this process."""

from __future__ import annotations

import sys
import time
import traceback
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

from ...errors import Error
from ...graph.builder.network import Network
from ...graph.constant import Array
from ...registry.backend import REFERENCE
from ...runtime.loaded_network import LoadedNetwork
from ...runtime.runtime import Runtime
from ...runtime.selection import OptimizedNetwork, Selection, optimize
from ..agreement import check_agreement
from ..cases import Case
from ..environment import environment
from ..locating import resolve
from .leaks import Ledger, leak
from .report import CaseResult, CheckName
from .watching import Watch

Arrays = Mapping[str, Array]
_CONCURRENT_ROUNDS = 4


class _Broken(Exception):
    """The backend broke the contract."""

    def __init__(self, check: CheckName, detail: str):
        self.check, self.detail = check, detail


class Examiner:
    """One backend, opened once, and ready for any number of cases."""

    def __init__(self, backend: object, options: Mapping[str, Any], seed: int):
        self.runtime, self.seed = Runtime(), seed
        self._backend = resolve(backend)
        with ExitStack() as on_error:
            on_error.callback(self.close)
            named = isinstance(self._backend, str)
            name = str(self._backend) if named else self.runtime.register(self._backend)
            self.id = name.removesuffix(":0")
            self._options = {self.id: options}
            with self.select() as selection:
                self.environment = environment(selection, seed)
            on_error.pop_all()

    def select(self) -> Selection:
        """The backend, and `ref` for the rest of a chain that it takes only part of."""
        return self.runtime.select(list(dict.fromkeys([self.id, REFERENCE])), self._options)

    def examine(
        self,
        case: Case,
        claim_only: bool = False,
        announce: Callable[[CheckName], object] = lambda check: None,
    ) -> CaseResult:
        """`announce` hears of each check as it starts. With `claim_only`, a claim is a pass."""
        started, trial = time.perf_counter(), _CaseTrial(self, case, announce)
        try:
            refusal = trial.run(claim_only)
            result = CaseResult.of(case, "refused" if refusal else "passed", detail=refusal or "")
        except _Broken as broken:
            result = CaseResult.of(case, "failed", broken.check, broken.detail)
        except (Exception, SystemExit) as error:
            result = CaseResult.of(case, "failed", trial.check, _explain(error))
        return result.taking(time.perf_counter() - started)

    def close(self) -> None:
        self.runtime.close()


class _CaseTrial:
    def __init__(self, examiner: Examiner, case: Case, announce: Callable[[CheckName], object]):
        self._examiner, self._case, self._announce = examiner, case, announce
        self._runtime, self._network = examiner.runtime, case.network()
        self.check: CheckName = "builds"

    def run(self, claim_only: bool) -> str | None:
        """Return the reason for a refusal, or None for a pass."""
        self._start("builds")
        with self._examiner.select() as selection:
            watch = Watch(next(iter(selection)))
            optimized = _optimize(self._network, selection)
            if (refusal := self._refusal(optimized)) or claim_only:
                return refusal
            loaded = self._runtime.load(optimized)
            self._consult_reference()
            self._first_run(loaded, watch)
            self._later_runs(loaded, watch)
            self._concurrent_runs(loaded, watch)
            self._start("frees memory")
        if found := leak(self._cycle):
            raise _Broken("frees memory", found)
        return None

    def _start(self, check: CheckName) -> None:
        self.check = check
        self._announce(check)

    def _refusal(self, optimized: OptimizedNetwork) -> str | None:
        """A chain counts if the backend takes any of it, and another case if it takes it all."""
        rows, own = optimized.placement, self._examiner.id
        left = [row for row in rows if row.backend != own]
        # Transposes are put in for a backend that prefers a layout, and need not be its own.
        needed = [row for row in left if row.type != "Transpose" or row.type == self._case.layer]
        if len(left) < len(rows) and (not needed or self._case.layer == "chain"):
            return None
        reasons = (reason for row in needed or left for _, reason in row.refusals)
        return next(reasons, "") or "it was left no layer to run"

    def _consult_reference(self) -> None:
        """Two sets of inputs, with the outputs of each alone and of the second after the first."""
        self._inputs = [self._case.inputs(self._examiner.seed + offset) for offset in (0, 1)]
        self._tolerances = self._case.tolerances()
        with self._runtime.select([REFERENCE]) as selection:
            reference = self._runtime.load(_optimize(self._network, selection))
            first, self._continued = map(reference.run, self._inputs)
            stateful = bool(self._network.variables)
            second = _afresh(reference, self._inputs[1]) if stateful else self._continued
        self._expected = [first, second]

    def _first_run(self, loaded: LoadedNetwork, watch: Watch) -> None:
        self._start("results")
        watch.fill(0)
        with watch.guarding_inputs() as changes:
            outputs = loaded.run(self._inputs[0])
        if changes:
            raise _Broken("inputs unchanged", changes[0])
        if wrong := self._mismatch(outputs, self._expected[0]):
            watch.fill(0xFF)
            again = _afresh(loaded, self._inputs[0])
            if any(outputs[name].tobytes() != again[name].tobytes() for name in outputs):
                raise _Broken("outputs written", _UNWRITTEN + wrong)
            raise _Broken("results", wrong)

    def _later_runs(self, loaded: LoadedNetwork, watch: Watch) -> None:
        self._start("second run")
        if wrong := self._mismatch(loaded.run(self._inputs[1]), self._continued):
            raise _Broken("second run", f"the first run was right, but with new data {wrong}")
        self._start("outputs written")
        watch.fill(0xFF)  # NaN in every floating-point type.
        if wrong := self._mismatch(_afresh(loaded, self._inputs[0]), self._expected[0]):
            raise _Broken("outputs written", _UNWRITTEN + wrong)

    def _concurrent_runs(self, loaded: LoadedNetwork, watch: Watch) -> None:
        def rounds(thread: int) -> list[str | None]:
            turns = [(thread + turn) % 2 for turn in range(_CONCURRENT_ROUNDS)]
            outputs = [_afresh(loaded, self._inputs[which]) for which in turns]
            return list(map(self._mismatch, outputs, (self._expected[which] for which in turns)))

        self._start("concurrent runs")
        interval = sys.getswitchinterval()
        sys.setswitchinterval(1e-6)
        try:
            with watch.in_lockstep(2), ThreadPoolExecutor(2) as pool:
                found = [wrong for thread in pool.map(rounds, (0, 1)) for wrong in thread if wrong]
        finally:
            sys.setswitchinterval(interval)
        if found:
            raise _Broken(
                "concurrent runs",
                f"runs are right alone, but with two at once {found[0]}. "
                "What a run changes must be made in `bind`, or be scratch memory.",
            )

    def _cycle(self, ledger: Ledger) -> None:
        with ExitStack() as counting, self._examiner.select() as selection:
            counting.enter_context(ledger.counting(next(iter(selection)).memory))
            self._runtime.load(_optimize(self._case.network(), selection)).run(self._inputs[0])

    def _mismatch(self, outputs: Arrays, expected: Arrays) -> str | None:
        for name, tensor in self._network.outputs.items():
            rule = self._tolerances[name]
            verdict = check_agreement(outputs[name], expected[name], rule, tensor.quantization)
            if not verdict:
                return f"output {name!r} ({tensor.info}) has {verdict}"
        return None


_UNWRITTEN = "the result depends on what its output or scratch memory held before the run: "


def _optimize(network: Network, selection: Selection) -> OptimizedNetwork:
    return optimize(network, selection, passes=False, late_failure="error")


def _afresh(loaded: LoadedNetwork, inputs: Arrays) -> dict[str, Array]:
    return loaded.run(inputs, state=loaded.new_state())


def _explain(error: BaseException) -> str:
    """The message, and the last frames of the original exception, which are the backend's."""
    message = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
    while error.__cause__:
        error = error.__cause__
    frames: Sequence[str] = traceback.format_tb(error.__traceback__, limit=-3)
    return "\n".join([message, "".join(frames).rstrip()]).rstrip()
