"""Shows what the optimizer made of a model: as data, as a page and as a drawing.

Each function takes an OptimizedNetwork, several of them, or an open Model. A model with symbolic
shapes or several stages stands for the plans of this thread's last run.
"""

from .drawing import dot
from .explanation import Explanation, explain
from .page import html

__all__ = ["Explanation", "dot", "explain", "html"]
