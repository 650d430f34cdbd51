"""Runs generated cases in bulk: `python -m tests.formats.generated.campaign LOG --help`.

The log has a line of JSON for each case. Run the command again to go on where it stopped.
"""

import argparse
import fnmatch
import itertools
import json
import multiprocessing
from collections import Counter
from pathlib import Path

import backend_core as bc

from .case import judge
from .catalogue import RECIPES, generate

SOUND = ("agrees", "refused", "no oracle")


def outcomes(log):
    """The last line about each case. A case that killed its process is left as "crashed"."""
    lines = map(json.loads, log.read_text().splitlines()) if log.exists() else ()
    return {tuple(line["case"]): line for line in lines}


def work(arguments):
    names = [n for n in RECIPES if any(fnmatch.fnmatchcase(n, p) for p in arguments.only)]
    seeds = range(arguments.first, arguments.first + arguments.seeds)
    done = outcomes(arguments.log)
    with bc.Runtime() as runtime, arguments.log.open("a", buffering=1) as log:
        for seed, name, variant in itertools.product(seeds, names, range(arguments.variants)):
            if (key := (name, seed, variant)) in done:
                continue
            print(json.dumps({"case": key, "outcome": "crashed"}), file=log)
            case = None
            try:
                case = generate(*key)
                line = {"outcome": judge(case, arguments.backends.split(","), runtime)}
            except Exception as error:
                line = {"outcome": type(error).__name__, "error": str(error)}
                line["model"] = case and case.description
            print(json.dumps({"case": key, **line}), file=log)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("--backends", default="ref", help="such as cl,ref")
    parser.add_argument("--only", nargs="+", default=["*"], help="patterns of operators' names")
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--seeds", type=int, default=10, help="how many for each operator")
    parser.add_argument("--variants", type=int, default=1, help="sizes and values for each seed")
    arguments, count = parser.parse_args(), None
    while count != (count := len(outcomes(arguments.log))):
        worker = multiprocessing.get_context("spawn").Process(target=work, args=[arguments])
        worker.start()
        worker.join()
        if not worker.exitcode:
            break
    lines = outcomes(arguments.log).values()
    faults = [line for line in lines if line["outcome"] not in SOUND]
    print(*faults, Counter(line["outcome"] for line in lines), sep="\n")
    return bool(faults)


if __name__ == "__main__":
    raise SystemExit(main())
