"""A pytest plug-in that starts the longest tests first, so that the workers finish together."""

FILES = [
    "test_other_cpus.py",
    "test_install.py",
    "test_torch_sharded.py",
    "test_examples.py",
    "test_onnxruntime_models.py",
]


def pytest_collection_modifyitems(items):
    rank = {name: place for place, name in enumerate(FILES)}
    items.sort(key=lambda item: rank.get(item.path.name, len(FILES)))
