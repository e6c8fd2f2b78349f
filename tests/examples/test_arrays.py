"""Files of numbers."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from torch import nn

from neural_coherence._errors import CoherenceError
from neural_coherence._examples import Preprocessing, read_examples

ALL = slice(None)
X = torch.arange(12.0).view(4, 3)
Y = torch.tensor([0, 1, 1, 0])


def examples_of(given, **options):
    return read_examples(given, Preprocessing(nn.Identity(), **options), role="source")


@pytest.mark.parametrize(
    ("name", "save", "is_labelled"),
    [
        ("a.npy", lambda path: np.save(path, np.asfortranarray(X.double())), False),
        ("a.npz", lambda path: np.savez(path, X), False),
        ("a.npz", lambda path: np.savez_compressed(path, X=X, y=Y), True),
        ("a.safetensors", lambda path: save_file({"inputs": X, "labels": Y}, path), True),
        ("a.pt", lambda path: torch.save(X, path), False),
        ("a.pt", lambda path: torch.save((X, Y), path), True),
    ],
)
def test_formats(tmp_path, name, save, is_labelled):
    save(tmp_path / name)
    assert examples_of(tmp_path / name).digest == examples_of((X, Y) if is_labelled else X).digest


def test_other_names_are_the_models_arguments(tmp_path):
    np.savez(tmp_path / "a.npz", input_values=X, label=Y)
    examples = examples_of(tmp_path / "a.npz")
    torch.testing.assert_close(examples.batch(ALL), {"input_values": X})
    assert examples.labels == (0, 1, 1, 0)


def test_preprocess_sees_the_rows_of_a_file_and_of_a_tensor(tmp_path):
    def double(row):
        row *= 2
        return row

    np.save(tmp_path / "a.npy", X)
    assert torch.equal(examples_of(tmp_path / "a.npy", preprocess=double).batch(ALL), 2 * X)
    assert torch.equal(examples_of(tmp_path / "a.npy").batch(ALL), X)
    assert torch.equal(examples_of(X, preprocess=double).batch(ALL), 2 * X)


def test_a_folder_holds_one_array_a_file(tmp_path):
    for row, name in zip(X, "abcd", strict=True):
        (tmp_path / name).mkdir()
        np.save(tmp_path / name / "clip.npy", row)
    examples = examples_of(tmp_path)
    assert torch.equal(examples.batch(ALL), X)
    assert examples.labels == tuple("abcd")


class Trap:
    def __init__(self, witness):
        self.witness = witness

    def __reduce__(self):
        return self.witness.touch, ()


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.pt"])
def test_nothing_is_unpickled(tmp_path, name):
    save = {"a.npy": np.save, "a.npz": np.savez, "a.pt": lambda path, value: torch.save(value, path)}[name]
    save(tmp_path / name, [[Trap(tmp_path / "ran")]])
    with pytest.raises(CoherenceError, match="holds Python objects"):
        examples_of(tmp_path / name)
    assert not (tmp_path / "ran").exists()


def test_bad_files_are_named(tmp_path):
    with pytest.raises(CoherenceError, match="holds no files"):
        examples_of(tmp_path)
    file = tmp_path / "a.npy"
    for array, message in [(X[0], r"array\[None\]"), (X / X, r"row 0 of .*a\.npy .* NaN")]:
        np.save(file, array)
        with pytest.raises(CoherenceError, match=message):
            examples_of(file)
    file.write_bytes(file.read_bytes()[:-4])
    with pytest.raises(CoherenceError, match="damaged"):
        examples_of(file)
