"""What `test_oclgrind.py` runs inside the simulator: `python -m <this> OPTIONS_AS_JSON`.

It prints the kernels that were launched. Each tensor has a buffer of its own, so that a step past
its end is out of bounds, and not just in its neighbour.
"""

import json
import sys

import backend_core as bc
from backend_core.testing import Tolerance, all_cases, check_agreement
from backends.cl.compiler import dispatch
from backends.cl.runtime.launch import BuiltLaunch
from backends.cl.workloads import sweep
from tests.backends.cl import families

_MOST_ELEMENTS = 30_000
"""The simulator is slow. In place of the larger cases, small ones are made to use vectors."""
_DECODER_CASES = {
    "BlockQuantizedMatMul-few_rows_zeros-float32",
    "BlockQuantizedMatMul-many_rows_8_bits-float32",
    "BlockQuantizedMatMul-partial_block-float32",
    "GroupedQueryAttention-large_heads-float32",
    "GroupedQueryAttention-masked_lengths-float32",
    "GroupedQueryAttention-window-float32",
}
"""The ragged edges of the kernels in `decoder/`, which the quick cases do not reach."""


def networks():
    for case in all_cases():
        if case.quick and sum(x.size for x in case.inputs(0).values()) <= _MOST_ELEMENTS:
            yield case.name, case.network(), case.inputs(0), case.tolerances()
    for case in all_cases():
        if case.name in _DECODER_CASES:
            yield case.name, case.network(), case.inputs(0), case.tolerances()
    sweep._GPU_ITEMS = 0
    yield from map(family, families.NAMES)
    # The general kernels hardly run, unless they are all that is offered.
    offered = dispatch.choices
    dispatch.choices = lambda op: iter(list(offered(op))[-1:])
    yield from map(family, ["matmul-float32", "depthwise-float32"])


def family(name):
    network = families.network(name, (6, 8))
    rules = {"float32": Tolerance(relative=1e-4), "float16": Tolerance(relative=2e-3)}
    rule = rules.get(name.partition("-")[2], Tolerance(absolute=1))
    return name, network, families.noise_for(network), {"y": rule}


def main(options):
    launched, bind = set(), BuiltLaunch.bind

    def recording(launch, *arguments):
        launched.add(launch.program.name)
        return bind(launch, *arguments)

    BuiltLaunch.bind = recording
    with bc.Runtime() as runtime:
        device = runtime.backends("cl")[0].instances["cl"].description
        assert "Oclgrind" in device, f"{device} is not the simulator"
        for name, network, inputs, rules in networks():
            print(f"case {name}", file=sys.stderr, flush=True)
            keywords = {"runtime": runtime, "memory_strategy": "separate"}
            with (
                bc.load(network, ["ref"], passes=False, runtime=runtime) as reference,
                bc.load(network, ["cl", "ref"], {"cl": options}, **keywords) as model,
            ):
                expected, actual = reference.run(inputs), model.run(inputs)
            for output, rule in rules.items():
                quantization = network.outputs[output].quantization
                if not (
                    verdict := check_agreement(actual[output], expected[output], rule, quantization)
                ):
                    print(f"{output} is wrong: {verdict}", file=sys.stderr, flush=True)
    print(*sorted(launched))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
