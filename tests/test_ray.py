import importlib.util
import json
import os
import select
import socket
import subprocess
import sys
import tempfile
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import backend_core as bc
from backend_core.plugin import Instance, hookimpl
from backend_core.ray import Predictor, _instance
from backends.cl import plugin as cl
from tests.runtime.fakes import WEIGHTS, accumulator, batched


@pytest.mark.parametrize("shapes", [None, {"x": (2, 256)}], ids=["symbolic", "fixed"])
@pytest.mark.parametrize("rows", [0, 1, 5])
def test_each_row_gets_its_output_beside_its_other_columns(shapes, rows):
    x = np.arange(rows * 256, dtype=np.float32).reshape(rows, 256)
    result = Predictor(batched(), ["ref"], shapes=shapes)({"id": np.arange(rows), "x": x})
    assert list(result) == ["id", "y"]
    assert_array_equal(result["y"], x * WEIGHTS + x, strict=True)


def test_what_cannot_be_mapped():
    with pytest.raises(bc.InputError, match=r"no column 'x'. Did you mean 'xs'"):
        Predictor(batched(), ["ref"])({"xs": np.zeros((1, 256), np.float32)})
    with pytest.raises(bc.OptionError, match="has state"):
        Predictor(accumulator(), ["ref"])


@pytest.mark.parametrize(
    ("drivers", "gpus", "expected"),
    [("GC", [3], "cl"), ("GGC", [1], "cl:1"), ("GGC", [2, 3], "cl"), ("GG", ["GPU-8f"], "cl")],
)
def test_a_worker_takes_its_own_gpu_and_never_the_cpu_behind_it(drivers, gpus, expected):
    instances = {f"cl:{i}" if i else "cl": Instance(driver=name) for i, name in enumerate(drivers)}
    assert _instance(bc.BackendStatus("cl", None, instances), gpus) == expected


def test_a_worker_with_no_gpu_takes_none(monkeypatch):
    ray = SimpleNamespace(is_initialized=lambda: True, get_gpu_ids=list)
    monkeypatch.setitem(sys.modules, "ray", ray)
    (real, *_), gpu = cl.list_instances(), Instance("a GPU", is_gpu=True)

    def with_devices(*instances):
        monkeypatch.setattr(cl, "list_instances", hookimpl(lambda: list(instances)))

    with_devices(gpu, replace(real, is_gpu=False))
    assert Predictor(batched(), ["cl"]).model.backends == ("cl:1",)
    with_devices(gpu)
    assert "cl" not in Predictor(batched()).model.backends
    with pytest.raises(bc.BackendUnavailableError, match="num_gpus"):
        Predictor(batched(), ["cl"])


JOB = """
import json, os, pathlib, sys
import numpy as np
import ray
from backend_core.ray import Predictor

folder = pathlib.Path(sys.argv[1])

class Mortal(Predictor):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        (folder / f"loaded-{os.getpid()}").write_text(self.model.backends[0])

    def __call__(self, batch):
        if 100 in batch["id"] and not (folder / "killed").exists():
            (folder / "killed").touch()
            os.kill(os.getpid(), 9)
        return super().__call__(batch)

ray.init(address="local", num_cpus=4, num_gpus=2, include_dashboard=False, log_to_driver=False,
         object_store_memory=2**27, _node_ip_address="127.0.0.1", _temp_dir=sys.argv[2])
try:
    data = ray.data.range(200, override_num_blocks=10).map_batches(
        lambda batch: batch | {"x": np.outer(batch["id"], np.ones(256)).astype(np.float32)}
    )
    rows = data.map_batches(
        Mortal,
        fn_constructor_args=[str(folder / "model.onnx"), ["cl"]],
        batch_size=20,
        num_gpus=1,
        compute=ray.data.ActorPoolStrategy(size=2),
    ).take_all()
    (folder / "rows").write_text(json.dumps([[int(r["id"]), r["y"].tolist()] for r in rows]))
finally:
    ray.shutdown()
"""


@pytest.mark.long
@pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="install the extra `ray`")
def test_on_a_cluster_every_row_comes_back_once_though_a_worker_is_killed(tmp_path):
    (tmp_path / "model.onnx").write_bytes(batched())
    # Without this file in its home, Ray asks the clouds' metadata services which one it is on,
    # even with usage reporting off. The proxy shows that no request of any kind is made.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}")
    with socket.create_server(("127.0.0.1", 0)) as proxy, tempfile.TemporaryDirectory() as short:
        address = f"http://127.0.0.1:{proxy.getsockname()[1]}"
        proxies = {"http_proxy": address, "https_proxy": address, "no_proxy": "127.0.0.1,localhost"}
        environment = os.environ | proxies | {k.upper(): v for k, v in proxies.items()}
        environment |= {
            "HOME": str(tmp_path),
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_raylet_start_wait_time_s": "100",  # These three are for a busy machine.
            "RAY_agent_register_timeout_ms": "300000",
            "RAY_worker_register_timeout_seconds": "300",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Loopback only, on any system.
        }
        command = [sys.executable, "-c", JOB, tmp_path, short]
        done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=900)
        assert done.returncode == 0, done.stderr[-4000:]
        assert not select.select([proxy], [], [], 0)[0]
    rows = sorted(json.loads((tmp_path / "rows").read_text()))
    assert rows == [[row, (row * WEIGHTS + row).tolist()] for row in range(200)]
    assert (tmp_path / "killed").exists()
    assert 2 <= len(list(tmp_path.glob("loaded-*"))) <= 3
