"""Graph rewrites that `cl` applies to its subgraphs, so that they need fewer or faster kernels."""

from backend_core import SubgraphView

from ...codegen.target import CLTarget
from .concats import nest_concats, rejoin_splits
from .editor import GraphEditor
from .elementwise import hoist_elementwise
from .group_normalization import unflatten_groups
from .grouped_convolution import widen_groups
from .heads import pad_heads
from .rows import gather_rows
from .stems import pack_stems
from .subpixel import split_phases


def rewrite(subgraph: SubgraphView, target: CLTarget) -> GraphEditor:
    editor = GraphEditor(subgraph)
    rejoin_splits(editor)
    nest_concats(editor)
    unflatten_groups(editor)
    gather_rows(editor)
    split_phases(editor)
    hoist_elementwise(editor)
    pack_stems(editor, target)
    widen_groups(editor, target)
    pad_heads(editor, target)
    return editor
