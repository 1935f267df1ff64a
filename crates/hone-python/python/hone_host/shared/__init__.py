"""Code that the judge runs and that exports carry too, so that a kernel is called as it was judged.

These modules import only torch and each other.
"""
