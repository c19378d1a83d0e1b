"""Folders of inputs for the dense model, and reading results back."""

from pathlib import Path

import numpy as np

from tests.api import models


def write_rows(folder, count):
    """Inputs of unequal sizes, no two alike. Gives the right result for each name."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    expected = {}
    for number in range(count):
        rows = np.arange(3 * (1 + number % 3), dtype=np.float32).reshape(-1, 3) + number
        np.save(Path(folder, f"{number:03}.npy"), rows)
        expected[f"{number:03}.npy"] = rows @ models.WEIGHTS
    return expected


def read_results(folder, output="y"):
    results = {}
    for path in Path(folder).rglob("*.npz"):
        if path.is_file():
            with np.load(path) as archive:
                results[path.relative_to(folder).as_posix().removesuffix(".npz")] = archive[output]
    return results


def assert_results(folder, expected, output="y"):
    results = read_results(folder, output)
    assert results.keys() == expected.keys()
    for name, array in expected.items():
        np.testing.assert_allclose(results[name], array, rtol=1e-5, atol=1e-6, err_msg=name)
