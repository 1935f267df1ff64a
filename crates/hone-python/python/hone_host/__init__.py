"""hone's Python host. It loads a kernel, calls it and reports raw times. It decides nothing.

It is embedded in the `hone` binary and run by the user's own interpreter, so it needs only torch.
"""
