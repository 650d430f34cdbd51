"""Shows what the optimizer made of a model: as data, as a page and as a drawing.

Each function takes an OptimizedNetwork, several of them, or an open Model. For a Model with
symbolic shapes or control flow, it shows the plans that this thread's last run used.
"""

from .drawing import dot
from .explanation import Explanation, explain
from .page import html

__all__ = ["Explanation", "dot", "explain", "html"]
