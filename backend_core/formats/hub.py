"""Models on the Hugging Face Hub, by addresses like `hf://owner/repo/folder/model.onnx`."""

import re
from pathlib import Path, PurePosixPath

from ..errors import ModelError
from .sniffing import sniff

_ADDRESS = re.compile(r"hf://(?P<repo>[^/@]+/[^/@]+)(?:@(?P<revision>[^/]+))?/(?P<file>.+)")


def fetch(url: str) -> Path:
    """The file on this machine, downloaded if need be, with any external data beside it.

    `owner/repo@revision` names a branch, a tag or a commit.
    """
    address = _ADDRESS.fullmatch(url)
    if not address or {"", ".", ".."} & set(re.split(r"[/\\]", address["file"])):
        raise ModelError(f"{url!r} is not of the form hf://owner/repo/file")
    try:
        import huggingface_hub as hub
    except ImportError:
        raise ModelError(f"{url} needs huggingface_hub: pip install 'backend-core[hub]'") from None
    repo, file = address["repo"], PurePosixPath(address["file"])

    def download(name: PurePosixPath, revision: str | None, folder: Path | None = None) -> Path:
        try:
            return Path(hub.hf_hub_download(repo, str(name), revision=revision, local_dir=folder))
        except Exception as error:  # Its own errors, its HTTP client's and the file system's.
            raise ModelError(f"cannot fetch {name} from {repo} on the Hub: {error}") from error

    path = download(file, address["revision"])
    if not (external := _external_files(path)):
        return path
    # The Hub's cache is made of links that leave the model's folder, and external data may not
    # be one. So such a model gets a folder of real files, all from one commit.
    commit = path.parents[len(file.parts) - 1].name
    folder = hub.cached_assets_path("backend-core", repo, commit)
    for name in external:
        download(file.parent / name, commit, folder)
    return download(file, commit, folder)


def _external_files(path: Path) -> list[str]:
    data = path.read_bytes()
    try:
        if sniff(data) != "onnx":
            return []
        from .onnx import external_files

        return external_files(data)
    except ModelError as error:
        raise ModelError(f"{path}: {error}") from None
