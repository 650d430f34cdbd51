"""Counts the mutants that `conform` catches: python -m tests.testing.mutation.campaign --help

Each mutant lives in a forked process. The cases that reach its change are screened, cheapest
first, against outputs that were computed once. The first that differs goes to `conform` itself,
and only its verdict counts. A mutant that passes is run on further seeds and on random networks.
If any output differs in one bit from the original's, it has survived; else it changed no result.
"""

import argparse
import gc
import itertools
import multiprocessing
import os
import sys
import tempfile
import warnings
from collections import Counter
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

import backend_core as bc
from backend_core.graph.work import count_operations
from backend_core.testing import all_cases, check_agreement, conform, random_network
from backend_core.testing.conformance.watching import with_guard_bytes
from tests.testing.mutation import targets

SURVIVORS = Path(__file__).with_name("survivors.txt")
_CONTRACT_CASES = 4
"""How many cases get all of `conform`'s checks, for faults that no output shows."""
_OTHER_SEEDS = 60
"""How many cases run again on other data, to learn whether a mutant changes a result."""
_LARGE = 100_000
"""The operations and elements above which a case is screened on one seed only."""
_HANG_SECONDS = 10
_MEMORY_BYTES = 3 << 30


@dataclass
class Probe:
    """A network, and what the original made of it. With `case`, it is one of `conform`'s."""

    case: object
    network: bc.Network
    inputs: list
    expected: list
    originals: list
    used: set
    work: int


class Campaign:
    def __init__(self, target, networks):
        self.target, self.runtime, self.probes = target, bc.Runtime(), []
        self.original, _ = targets.load(target, None, None)
        for case in all_cases():
            self._add(case, case.network(), map(case.inputs, (0, 1, 7)))
        taken = {probe.case for probe in self.probes}
        types = {case.layer for case in taken}
        self.refused = [c for c in all_cases() if c.layer in types and c not in taken]
        for seed in range(networks):
            sample = random_network(seed, runtime=self.runtime)
            for layer in sample.network:
                part = sample.part([layer])
                self._add(None, part.network, [part.inputs])
        self.probes.sort(key=lambda probe: probe.work)
        gc.freeze()

    def verdict(self, mutant):
        """One of "caught", "survived", "unchanged" and "invalid", and the grounds."""
        ours, theirs = multiprocessing.Pipe(duplex=False)
        with tempfile.TemporaryDirectory() as folder:
            arguments = (mutant, Path(folder), theirs)
            child = multiprocessing.get_context("fork").Process(target=self._serve, args=arguments)
            with warnings.catch_warnings(action="ignore"):  # Idle threads of BLAS do no harm.
                child.start()
            theirs.close()
            with suppress(EOFError):
                while True:
                    answer = ours.recv()
            child.join()
        return answer

    def _add(self, case, network, samples):
        # Tracing is slow, and `ref` does its work in the run.
        loading = nullcontext(set()) if self.target == "ref" else targets.coverage(self.target)
        with loading as used:
            model = self._load(network, self.original, {})
        with model:
            if all(row.backend != targets.ID for row in model.placement):
                return
            work = sum(map(_work, network))
            inputs = list(itertools.islice(samples, 1 if work > _LARGE else None))
            with targets.coverage(self.target) as running:
                originals = [model.run(inputs[0])]
            originals += map(model.run, inputs[1:])
        expected = originals
        if case and self.target != "ref":
            with bc.load(network, ["ref"], passes=False, runtime=self.runtime) as reference:
                expected = list(map(reference.run, inputs[:2]))
        self.probes.append(Probe(case, network, inputs, expected, originals, used | running, work))

    def _load(self, network, plugin, options):
        keywords = {"late_failure": "error", "memory_strategy": with_guard_bytes, "passes": False}
        order, options = [plugin, "ref"], {targets.ID: options}
        return bc.load(network, order, options, runtime=self.runtime, **keywords)

    def _serve(self, mutant, folder, pipe):
        """Each answer holds unless another follows, so the last also stands for a crash."""
        import resource
        import signal

        def expect(*answer):
            pipe.send(answer)
            signal.setitimer(signal.ITIMER_PROF, _HANG_SECONDS)

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY_BYTES, _MEMORY_BYTES))
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
        expect("invalid", "it does not compile or import")
        plugin, options = targets.load(self.target, mutant, folder)
        self.runtime = bc.Runtime()
        self.runtime.select([plugin], {targets.ID: options})
        expect(*self._examine(mutant, plugin, options, expect))
        os._exit(0)

    def _examine(self, mutant, plugin, options, expect):
        def caught(case):
            expect("caught", f"{case}: crash or hang")
            report = conform(plugin, options=options, cases=case.name, isolate=False)
            return report.failures and ("caught", f"{case}: {report.failures[0].check}")

        def final_verdict(grounds):
            """Caught if the mutant fails a case that the original refused, and else survived."""
            for case in self.refused:
                expect("caught", f"{case}: crash or hang")
                probe = Probe(case, case.network(), [case.inputs()], [], [], set(), 0)
                claims = self._outputs(probe, plugin, options, slice(1)) != []
                if claims and (answer := caught(case)):
                    return answer
            return "survived", grounds

        probes, changes = targets.reaching(mutant, self.probes), []
        cases = [probe for probe in probes if probe.case]
        for probe in cases:
            expect("caught", f"{probe.case}: crash or hang")
            outputs = self._outputs(probe, plugin, options, slice(2))
            if _differs(outputs, probe.originals):
                if not _agrees(probe, outputs) and (answer := caught(probe.case)):
                    return answer
                changes.append(probe.case.name)
        for probe in cases[:: len(cases) // _CONTRACT_CASES + 1]:
            if answer := caught(probe.case):
                return answer
        if changes:
            grounds = f"within the tolerance of {len(changes)} cases, such as {changes[0]}"
            return final_verdict(grounds)
        others = [(probe, slice(1)) for probe in probes if not probe.case]
        small = [probe for probe in cases if probe.work <= _LARGE]
        others += [(probe, slice(2, 3)) for probe in small[:: len(small) // _OTHER_SEEDS + 1]]
        for probe, which in others:
            where = probe.case or f"{probe.network.layers[0].descriptor} of a random network"
            expect("survived", f"it crashes on {where}")
            if _differs(self._outputs(probe, plugin, options, which), probe.originals[which]):
                return final_verdict(f"it differs on {where}")
        return "unchanged", ""

    def _outputs(self, probe, plugin, options, which):
        """None if it raises, and nothing if it now refuses the network."""
        try:
            with self._load(probe.network, plugin, options) as model:
                claims = any(row.backend == targets.ID for row in model.placement)
                return list(map(model.run, probe.inputs[which])) if claims else []
        except Exception:
            return None


def _work(layer):
    return count_operations(layer) + sum(x.info.size for x in layer.inputs + layer.outputs)


def _differs(outputs, originals):
    if outputs is None:
        return True
    pairs = [(a[name], b[name]) for a, b in zip(outputs, originals, strict=False) for name in a]
    return any(x.tobytes() != y.tobytes() and not check_agreement(x, y) for x, y in pairs)


def _agrees(probe, outputs):
    rules = probe.case.tolerances().items()
    pairs = zip(outputs or (), probe.expected, strict=False)
    return outputs is not None and all(
        check_agreement(a[name], b[name], rule) for a, b in pairs for name, rule in rules
    )


def explained():
    """The survivors' names. Each stands under a heading in brackets that says why it survives."""
    lines = SURVIVORS.read_text(encoding="utf-8").splitlines()
    return {line for line in lines if line and not line.startswith(("#", "["))}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", choices=targets.FOLDERS)
    parser.add_argument("--share", type=float, default=1.0, help="of the mutants, from 0 to 1")
    parser.add_argument("--seed", type=int, default=0, help="which share")
    parser.add_argument("--rest", action="store_true", help="the mutants outside that share")
    parser.add_argument("--networks", type=int, default=100, help="how many random networks")
    parser.add_argument("--only", type=Path, help="a file of the mutants' names, one a line")
    given = parser.parse_args()
    mutants = targets.mutants(given.target)
    chosen = [m for m in mutants if (m.draw(given.seed) < given.share) != given.rest]
    if given.only:
        names = given.only.read_text(encoding="utf-8").splitlines()
        chosen = [mutant for mutant in chosen if mutant.name in names]
    campaign, counts, known = Campaign(given.target, given.networks), Counter(), explained()
    for mutant in chosen:
        started = sum(os.times()[:4])
        verdict, grounds = campaign.verdict(mutant)
        counts[verdict] += 1
        counts["unexplained"] += verdict == "survived" and mutant.name not in known
        seconds = f"{sum(os.times()[:4]) - started:.1f} s of CPU"
        print(verdict, mutant.name, f"line {mutant.line}", grounds, seconds, sep="\t", flush=True)
    changing = counts["caught"] + counts["survived"]
    print(f"{dict(counts)}: {counts['caught'] / max(changing, 1):.1%} of {changing} are caught")
    return bool(counts["unexplained"])


if __name__ == "__main__":
    sys.exit(main())
