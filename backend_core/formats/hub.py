"""Models on the Hugging Face Hub, by addresses like `hf://owner/repo/folder/model.onnx`."""

import re
from pathlib import Path, PurePosixPath

from ..errors import ModelError
from .sniffing import sniff


def fetch(url: str) -> Path:
    """Download a model and its external data unless they are cached, and return its path.

    `owner/repo@revision` names a branch, a tag or a commit.
    """
    try:
        from huggingface_hub import hf_hub_download, parse_hf_uri
    except ImportError:
        advice = "pip install --upgrade 'backend-core[hub]'"
        raise ModelError(f"{url} needs huggingface_hub 1.13 or later: {advice}") from None
    malformed = f"{url!r} is not of the form hf://owner/repo/file"
    try:
        address = parse_hf_uri(url)
    except ValueError as error:
        raise ModelError(f"{malformed}: {error}") from None
    if address.type == "bucket" or {"", ".", ".."} & set(re.split(r"[/\\]", address.path_in_repo)):
        raise ModelError(malformed)
    repo, kind, file = address.id, address.type, PurePosixPath(address.path_in_repo)

    def download(name: PurePosixPath, revision: str | None) -> Path:
        try:
            return Path(hf_hub_download(repo, str(name), repo_type=kind, revision=revision))
        except Exception as error:  # Its own errors, its HTTP client's and the file system's.
            raise ModelError(f"cannot fetch {name} from {repo} on the Hub: {error}") from error

    path = download(file, address.revision)
    # The branch may move between two downloads, so the rest are asked for by commit.
    commit = path.parents[len(file.parts) - 1].name
    for name in _external_files(path):
        download(file.parent / name, commit)
    return path


def _external_files(path: Path) -> list[str]:
    data = path.read_bytes()
    try:
        if sniff(data) != "onnx":
            return []
        from .onnx import external_files

        return external_files(data)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None
