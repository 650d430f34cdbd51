"""`hf://` addresses, and models in the Hugging Face cache, which is filled here beforehand."""

import sys

import huggingface_hub.constants
import onnx
import pytest

import backend_core as bc
from tests.formats.onnx.building import fixed, noise, single

WEIGHTS = noise(400)
COMMITS = {"main": "a" * 40, "v2": "b" * 40, "refs/pr/1": "c" * 40}
SCALES = {"main": 1, "v2": 2, "refs/pr/1": 3}


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    """`me/model`, whose revisions differ in their weights."""
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    root = tmp_path / "models--me--model"
    (root / "blobs").mkdir(parents=True)
    for revision, commit in COMMITS.items():
        (root / "refs" / revision).parent.mkdir(parents=True, exist_ok=True)
        (root / "refs" / revision).write_text(commit)
        (folder := root / "snapshots" / commit / "onnx").mkdir(parents=True)
        model = single("Neg", fixed(WEIGHTS * SCALES[revision]))[0]
        onnx.save(model, folder / "whole.onnx")
        onnx.save(model, folder / "split.onnx", save_as_external_data=True, location="split.data")
        for path in list(folder.iterdir()):
            blob = path.rename(root / "blobs" / f"{commit}{path.name}")
            path.symlink_to(f"../../../blobs/{blob.name}")
    return root


@pytest.mark.parametrize("file", ["whole", "split"])
@pytest.mark.parametrize(
    ("place", "scale"),
    [("me/model", 1), ("models/me/model", 1), ("me/model@v2", 2), ("me/model@refs/pr/1", 3)],
)
def test_an_address_names_a_revision(place, scale, file, load):
    assert (load(f"hf://{place}/onnx/{file}.onnx").run({})["y0"] == -WEIGHTS * scale).all()


def test_external_data_is_fetched_from_the_model_s_own_commit(monkeypatch, load):
    asked, download = [], huggingface_hub.hf_hub_download

    def watched(repo, name, **keywords):
        asked.append((name, keywords["revision"]))
        return download(repo, name, **keywords)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", watched)
    load("hf://me/model@v2/onnx/split.onnx")
    assert asked == [("onnx/split.onnx", "v2"), ("onnx/split.data", COMMITS["v2"])]


def test_a_snapshot_s_links_may_lead_into_blobs_and_nowhere_else(repository, load):
    path = repository / "snapshots" / COMMITS["main"] / "onnx" / "split.onnx"
    assert (load(path).run({})["y0"] == -WEIGHTS).all()
    blob = path.with_name("split.data").resolve()
    (shared := repository.parent / "blobs" / "ab").mkdir(parents=True)
    blob.symlink_to(blob.rename(shared / "abcd"))
    with pytest.raises(bc.ModelError, match="leaves the model's folder"):
        load(path)
    (shared.parent / ".huggingface-shared-blobs").touch()
    assert (load(path).run({})["y0"] == -WEIGHTS).all()
    (shared / "abcd").symlink_to((shared / "abcd").rename(repository / "elsewhere"))
    with pytest.raises(bc.ModelError, match="leaves the model's folder"):
        load(path)


def test_a_failed_download_names_the_file(load):
    with pytest.raises(bc.ModelError, match=r"cannot fetch gone\.onnx from me/model"):
        load("hf://me/model/gone.onnx")


@pytest.mark.parametrize("address", ["hf://", "hf://me/model", "hf://me/model/../x.onnx"])
def test_a_bad_address(address, load):
    with pytest.raises(bc.ModelError, match="hf://owner/repo/file"):
        load(address)


def test_without_the_extra(monkeypatch, load):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(bc.ModelError, match=r"backend-core\[hub\]"):
        load("hf://me/model/whole.onnx")
