"""Faster kernels for the regions of one program. `apply` swaps them in.

Importing this imports neither torch nor any of the program's code.
"""

from ._applied import Applied, apply

__all__ = ["Applied", "apply"]
