"""Graph rewrites that `cl` applies to its subgraphs, so that they need fewer or faster kernels."""

from backend_core import SubgraphView

from ...codegen.target import CLTarget
from .concats import nest_concats
from .editor import GraphEditor
from .elementwise import hoist_elementwise
from .rows import gather_rows
from .stems import pack_stems
from .subpixel import split_phases


def rewrite(subgraph: SubgraphView, target: CLTarget) -> GraphEditor:
    editor = GraphEditor(subgraph)
    nest_concats(editor)
    gather_rows(editor)
    split_phases(editor)
    hoist_elementwise(editor)
    pack_stems(editor, target)
    return editor
