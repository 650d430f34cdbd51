"""`hf://` addresses, with a stand-in for the download that keeps files as the Hub's cache does."""

import shutil
import sys

import huggingface_hub
import onnx
import pytest

import backend_core as bc
from tests.formats.onnx.building import fixed, noise, single

WEIGHTS = noise(400)


@pytest.fixture
def requests(tmp_path, monkeypatch):
    blobs, seen = tmp_path / "blobs", []
    blobs.mkdir()
    model = single("Neg", fixed(WEIGHTS))[0]
    onnx.save(model, blobs / "whole.onnx")
    onnx.save(model, blobs / "split.onnx", save_as_external_data=True, location="split.data")

    def download(repo, name, revision, local_dir):
        seen.append((repo, name, revision))
        path = (local_dir or tmp_path / "snapshots" / "abc123") / name
        path.parent.mkdir(parents=True, exist_ok=True)
        blob = (blobs / path.name).resolve(strict=True)
        shutil.copy(blob, path) if local_dir else path.symlink_to(blob)
        return str(path)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "cached_assets_path", lambda *_: tmp_path / "assets")
    return seen


def test_one_file(requests, load):
    assert (load("hf://me/model@v2/onnx/whole.onnx").run({})["y0"] == -WEIGHTS).all()
    assert requests == [("me/model", "onnx/whole.onnx", "v2")]


def test_external_data_comes_from_the_same_commit(requests, load):
    assert (load("hf://me/model/onnx/split.onnx").run({})["y0"] == -WEIGHTS).all()
    assert ("me/model", "onnx/split.data", "abc123") in requests


def test_a_failed_download_names_the_file(requests, load):
    with pytest.raises(bc.ModelError, match=r"cannot fetch gone\.onnx from me/model"):
        load("hf://me/model/gone.onnx")


@pytest.mark.parametrize("address", ["hf://", "hf://me/model", "hf://me/model/../x.onnx"])
def test_a_bad_address(address, requests, load):
    with pytest.raises(bc.ModelError, match="hf://owner/repo/file"):
        load(address)
    assert not requests


def test_without_the_extra(monkeypatch, load):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(bc.ModelError, match=r"backend-core\[hub\]"):
        load("hf://me/model/whole.onnx")
