import io
import shlex

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics.pairwise import rbf_kernel

from perturb import read_table
from perturb.cli.options import make_parser
from perturb.data.gram import read_gram

K = rbf_kernel(np.random.default_rng(0).normal(size=(12, 3))).round(6)
Y = [1, -1] * 6
NAMES = [f"g{i}" for i in range(12)]


def npy(array):
    np.save(out := io.BytesIO(), array)
    return out.getvalue()


def libsvm(order):
    entries = [" ".join(f"{j}:{k}" for j, k in enumerate(row, 1)) for row in K]
    return "".join(f"{Y[i]} 0:{i + 1} {entries[i]}\n" for i in order)


FILES = {
    "npy": (npy(K), None),
    "bare": (pd.DataFrame(K).to_csv(index=False, header=False), None),
    "pandas": (pd.DataFrame(K).to_csv(), None),
    "named": (pd.DataFrame(K, NAMES, NAMES).to_csv(sep=";", decimal=","), None),
    "labelled": (pd.DataFrame(K, columns=NAMES).assign(label=Y).to_csv(index=False), Y),
    "labels first": (pd.DataFrame(np.c_[Y, K]).to_csv(sep=" ", index=False, header=False), Y),
    "libsvm": (libsvm(range(12)), Y),
    "triplets": ("".join(f"{i} {j} {K[i, j]}\n" for j in range(12) for i in range(j + 1)), None),
}


@pytest.fixture
def write(tmp_path):
    def path_of(content):
        (tmp_path / "K").write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / "K"

    return path_of


@pytest.mark.parametrize("form", FILES)
def test_a_gram_matrix_is_read_as_one_and_refused_as_a_table(write, form):
    content, y = FILES[form]
    matrix, labels = read_gram(path := write(content))
    np.testing.assert_array_equal(matrix, K)
    assert (labels if labels is None else labels.tolist()) == y
    with pytest.raises(
        ValueError, match=r"Gram matrix.*perturb edits .*K --kernel precomputed"
    ) as e:
        read_table(path)
    assert ("--labels" in str(e.value)) == (y is None)
    command = str(e.value).partition("run perturb ")[2].partition(",")[0]
    assert make_parser().parse_args(shlex.split(command)).data == str(path)


def test_libsvm_rows_go_by_their_serial_numbers(write):
    order = [3, 0, 7, 4, 9]
    np.testing.assert_array_equal(read_gram(write(libsvm(order)))[0], K[np.ix_(order, order)])


def test_a_square_table_of_measurements_is_a_table(write):
    assert read_table(pd.DataFrame(np.triu(K)).assign(label=Y)).X.shape == (12, 12)
    assert read_table(write(FILES["labelled"][0]), features="*").X.shape == (12, 12)


@pytest.mark.parametrize(
    ("cell", "cause"), [("", "'g5' holds '' in row 4"), ("x", "'x' in row 4"), (7, "'7' in row 4")]
)
def test_a_bad_cell_is_named(write, cell, cause):
    frame = pd.DataFrame(K, columns=NAMES).astype(object).assign(label=Y)
    frame.loc[2, "g5"] = cell
    with pytest.raises(ValueError, match=cause):
        read_gram(write(frame.to_csv(index=False)))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (npy(K[:5]), r"shape \(5, 12\)"),
        (npy(np.triu(K)), r"entry \[0, 1\]"),
        (npy(K.astype(object)), "no array of numbers"),
        (pd.DataFrame(K[:, :5]).to_csv(index=False, header=False), r"shape \(12, 5\)"),
    ],
    ids=["oblong", "asymmetric", "pickled", "oblong text"],
)
def test_what_is_no_gram_matrix_is_refused(write, content, cause):
    with pytest.raises(ValueError, match=cause):
        read_gram(write(content))


@pytest.mark.parametrize(
    ("cell", "message"),
    [("-2", "'-2' in row 3, but the diagonal holds"), ("two", "'two' in row 3, but a Gram matrix")],
)
def test_a_bad_cell_is_named_with_no_advice_that_only_a_table_can_take(cell, message, tmp_path):
    rows = [["2.5" if i == j else "0.5" for j in range(12)] for i in range(12)]
    rows[2][2] = cell
    (file := tmp_path / "K.csv").write_text("\n".join(map(",".join, rows)))
    with pytest.raises(ValueError, match=message):
        read_gram(file)
