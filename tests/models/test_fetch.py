import hashlib

from tests.models.fetch import ENTRIES, fetch, is_intact


def entry(name, data):
    return {"file": name, "sha256": hashlib.sha256(data).hexdigest(), "source": {"path": name}}


def test_only_intact_files_are_kept_and_each_failure_has_its_reason(tmp_path):
    def download(source):
        if source["path"] == "gone":
            raise OSError("not found")
        yield from (b"a pointer", b"weights")

    (tmp_path / "kept").write_bytes(b"old")
    (tmp_path / "damaged").write_bytes(b"wei")
    wanted = {"kept": b"old", "damaged": b"weights", "changed": b"other", "gone": b""}
    failures = fetch(tmp_path, [entry(*item) for item in wanted.items()], download)
    assert failures == {"changed": "its checksum is not the manifest's", "gone": "not found"}
    assert {path.name: path.read_bytes() for path in tmp_path.iterdir()} == {
        "kept": b"old",
        "damaged": b"weights",
    }


def test_the_manifest_describes_the_folder(models):
    present = [entry for entry in ENTRIES if models.has(entry["file"])]
    assert [e["file"] for e in present if not is_intact((models / e["file"]).read_bytes(), e)] == []
