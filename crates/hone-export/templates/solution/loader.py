def _import_guard(files: "dict[str, str]") -> object:
    """Imports the guard, which hands any call that was not verified to the reference."""
    import importlib.util
    import pathlib
    import sys
    import tempfile

    temporary = tempfile.TemporaryDirectory(prefix="guard_")
    folder = pathlib.Path(temporary.name)
    for path, text in files.items():
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_text(text, encoding="utf-8")
    spec = importlib.util.spec_from_file_location(folder.name, folder / "__init__.py")
    assert spec and spec.loader
    guard = sys.modules[folder.name] = importlib.util.module_from_spec(spec)
    vars(guard)["TEMPORARY"] = temporary
    spec.loader.exec_module(guard)
    return guard
