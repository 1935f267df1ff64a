"""The Python side of `hone-tasks`: an adapter for each task format, and the recorder of calls."""
