"""A random table, written in a random form, must read back as it was."""

import csv
import gzip
import io

import numpy as np
import openpyxl
import pandas as pd
import pytest
from astropy.table import MaskedColumn, Table
from sklearn.datasets import dump_svmlight_file

from perturb import read_table

LABELS = [
    ["star", "galaxy"],
    ["+", "-"],
    ["セトサ", "é", "two words"],
    ["<img src=x onerror=f()>", "$\\frac{$", "a;b", 'say "c", then'],
    [2, 4],
    [-1, 0, 1],
]


def random_table(rng):
    n, d = rng.integers(12, 60), rng.integers(2, 7)
    X = (rng.normal(size=(n, d)) * 10.0 ** rng.integers(0, 5, d)).round(2)
    classes = LABELS[rng.integers(len(LABELS))]
    return X, np.array(classes)[rng.permutation(np.arange(n) % len(classes))]


def write_text(rng, X, y):
    """Return the file's bytes, and the line of each complete row."""

    def maybe(chance=0.3):
        return rng.random() < chance

    separator = str(rng.choice([",", ";", "\t", "|", " "]))
    spaced = separator == " "
    comma, has_header, trailing = maybe(), maybe(0.8), maybe() and not spaced
    indexed = maybe()
    quoting = csv.QUOTE_ALL if maybe() else csv.QUOTE_MINIMAL
    pad = " " if maybe() and quoting == csv.QUOTE_MINIMAL and not spaced else ""
    at = rng.integers(X.shape[1] + 1)

    def line(index, values, label):
        cells = [*values[:at], str(label), *values[at:]]
        cells = [index] * indexed + cells + [""] * trailing
        out = io.StringIO()
        writer = csv.writer(out, delimiter=separator, quoting=quoting, lineterminator="")
        writer.writerow(pad + cell + pad for cell in cells)
        return out.getvalue()

    lines = ["# made by a balance, 3 runs", "#"] * maybe()
    if has_header:
        lines += ["Results" + separator * 3 * maybe(), ""] * maybe()
        names = [f"x{j}" for j in range(X.shape[1])]
        lines.append("# " * maybe() + line("id" if spaced else "", names, "kind"))
    complete = {}
    for i, (row, label) in enumerate(zip(X, y, strict=True)):
        lines += [str(rng.choice(["", "  ", separator * 2, '# a "remark']))] * maybe(0.05)
        values = [f"{value:.2f}".replace(".", "," if comma else ".") for value in row]
        if i % 9 == 0 and maybe():
            values[rng.integers(len(values))] = str(rng.choice(["?", "NA", "NaN"]))
        else:
            complete[i] = len(lines) + 1
        lines.append(line(str(i), values, label))
    text = "\ufeff" * maybe() + str(rng.choice(["\n", "\r\n", "\r"])).join(lines + [""] * maybe())
    return gzip.compress(text.encode()) if maybe() else text.encode(), complete


@pytest.mark.parametrize("seed", range(12))
def test_delimited_text(read, seed):
    for case in range(25):
        rng = np.random.default_rng([seed, case])
        X, y = random_table(rng)
        content, complete = write_text(rng, X, y)
        data = read(content)
        np.testing.assert_array_equal(data.X, X[list(complete)], err_msg=f"case {case}")
        assert data.y.tolist() == y[list(complete)].tolist()
        assert data.row_numbers.tolist() == list(complete.values())


@pytest.mark.parametrize("seed", range(8))
def test_what_pandas_writes(read, seed):
    X, y = random_table(np.random.default_rng(seed))
    X = X / 7  # every digit must survive
    frame = pd.DataFrame(X).assign(target=y)
    for options in [{}, {"index": False}, {"sep": ";", "decimal": ","}, {"header": False}]:
        data = read(frame.to_csv(**options))
        np.testing.assert_array_equal(data.X, X)
        assert data.y.tolist() == y.tolist()


@pytest.mark.parametrize("seed", range(6))
def test_workbooks(read, seed):
    rng = np.random.default_rng(seed)
    X, y = random_table(rng)
    top, left = rng.integers(1, 4), rng.integers(3)
    book = openpyxl.Workbook()
    book.active.append(["A cover sheet"])
    page = book.create_sheet("runs")
    names = [f"x{j}" for j in range(X.shape[1])]
    rows = [[*row, str(label)] for row, label in zip(X.tolist(), y, strict=True)]
    for row in [["Results"], *[[]] * (top - 1), [*names, "kind"], *rows]:
        page.append([None] * left + row)
    book.save(out := io.BytesIO())
    data = read(out.getvalue())
    np.testing.assert_array_equal(data.X, X)
    assert (data.y.tolist(), data.feature_names) == (y.tolist(), names)
    assert data.row_numbers[0] == top + 2


@pytest.mark.parametrize("seed", range(6))
def test_arff(read, seed):
    X, y = random_table(np.random.default_rng(seed))
    labels = ["'" + str(label).replace("\\", "\\\\") + "'" for label in y]
    lines = [
        "% a comment",
        "@RELATION r",
        "@attribute who string",
        *(f"@ATTRIBUTE 'x {j}' real" for j in range(X.shape[1])),
        "@attribute kind {" + ",".join(sorted(set(labels))) + "}",
        "@DATA",
        "%another",
        *(f"'run {i}', {', '.join(map(str, X[i]))}, {labels[i]}" for i in range(len(y))),
    ]
    data = read("\r\n".join(lines))
    np.testing.assert_array_equal(data.X, X)
    assert (data.y.tolist(), data.feature_names[0]) == (y.tolist(), "x 0")
    assert data.row_numbers[-1] == len(lines)


@pytest.mark.parametrize("seed", range(4))
def test_libsvm(read, seed):
    rng = np.random.default_rng(seed)
    X = random_table(rng)[0]
    X[1::3, 0] = 0
    y = np.arange(len(X)) % 2 * 2 - 1
    dump_svmlight_file(X, y, out := io.BytesIO(), zero_based=bool(seed % 2), comment="note")
    data = read(out.getvalue())
    np.testing.assert_allclose(data.X, X, rtol=1e-15)
    assert data.y.tolist() == y.tolist()
    assert data.row_numbers[-1] == out.getvalue().count(b"\n")


# Values with errors, units and correlations

# astropy writes per cent to neither FITS nor VOTable, so it comes last.
UNITS = [("deg", "mas", 3.6e6), ("km / s", "m / s", 1e3), ("mag", "mag", 1), ("Jy", "%", None)]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "form", ["fits", "votable", "ascii.ecsv", "ascii.ipac", "ascii.mrt", "parquet", None]
)
def test_what_astropy_writes(tmp_path, form, seed):
    rng = np.random.default_rng(seed)
    X = np.abs(random_table(rng)[0]) + 1
    n, d = X.shape
    std, rho, sigmas = X * rng.uniform(0.01, 0.1, X.shape), rng.uniform(-0.9, 0.9, n), 1 + seed % 2
    table = Table(
        {"name": [f"J{row}" for row in range(n)], "kind": ["pq"[i % 2] for i in range(n)]}
    )
    for j in range(d):
        unit, error_unit, factor = UNITS[rng.integers(len(UNITS) - (form in ("fits", "votable")))]
        table[f"x{j}"] = MaskedColumn(X[:, j], unit=unit, mask=(np.arange(n) == 4) & (j == 0))
        bars = sigmas * std[:, j] * (factor or 100 / X[:, j])
        table[f"x{j}_{sigmas}sd"] = MaskedColumn(bars, unit=error_unit)
    table["x1_x0_corr"] = rho
    if form:
        table.write(tmp_path / "table", format=form)
    source = tmp_path / "table" if form else table
    data = read_table(source, errors=f"{{}}_{sigmas}sd", correlations="{}_{}_corr")

    cov = std[:, :, None] ** 2 * np.eye(d)
    cov[:, 0, 1] = cov[:, 1, 0] = rho * std[:, 0] * std[:, 1]
    kept = np.arange(n) != 4
    np.testing.assert_allclose(data.X, X[kept], rtol=1e-12)
    np.testing.assert_allclose(data.noise.cov, cov[kept], rtol=1e-9)
    assert (data.y.tolist(), data.ids[4]) == (table["kind"][kept].tolist(), "J5")


@pytest.mark.parametrize("seed", range(6))
def test_frames_and_parquet(tmp_path, seed):
    X, y = random_table(np.random.default_rng(seed))
    frame = pd.DataFrame(X / 7).add_prefix("x").assign(kind=y)[seed % 2 :: 1 + seed % 2 * 4]
    frame.to_parquet(tmp_path / "table")
    for data in (read_table(frame, label="kind"), read_table(tmp_path / "table", label="kind")):
        np.testing.assert_array_equal(data.X, frame.iloc[:, :-1])
        assert data.y.tolist() == frame.kind.tolist()


@pytest.mark.parametrize("seed", range(20))
def test_cells_with_errors_and_limits(read, seed):
    rng = np.random.default_rng(seed)
    X, y = random_table(rng)
    digits, is_limit = rng.integers(1, 99, X.shape), rng.random(X.shape) < 0.15
    forms = rng.choice(["{0:.2f} ± {1:.2f}", "{0:.2f}+/-{1:.2f}", "{0:.2f}({2})"], X.shape[1])
    rows = [[*(f"x{j}" for j in range(X.shape[1])), "kind"]]
    for values, errors, limits, label in zip(X, digits, is_limit, y, strict=True):
        cells = [
            f"<{value:.2f}" if limit else form.format(value, error / 100, error)
            for form, value, error, limit in zip(forms, values, errors, limits, strict=True)
        ]
        rows.append([*(cell.replace(".", ".,"[seed % 2]) for cell in cells), label])
    csv.writer(out := io.StringIO(), delimiter=str(rng.choice(list(",;\t")))).writerows(rows)
    data = read(out.getvalue(), gaps="keep")
    np.testing.assert_array_equal(data.X, np.where(is_limit, np.nan, X))
    np.testing.assert_array_equal(data.upper_limits, np.where(is_limit, X, np.nan))
    np.testing.assert_allclose(data.noise.std, np.where(is_limit, 0, digits / 100))


def write_any(form, path, columns, units, rng):
    """Write named columns, with NaN for a missing value, as a program for this format would."""
    frame = pd.DataFrame(columns)
    headed = frame.rename(columns={name: f"{name} ({unit})" for name, unit in units.items()})
    if form == "text":
        separator, decimal = [(",", "."), (";", ","), ("\t", ".")][rng.integers(3)]
        style = {"na_rep": rng.choice(["", "NA", "?"]), "index": False}
        encoding = rng.choice(["utf-8", "utf-8-sig", "utf-16", "cp1252"])
        headed.to_csv(path, sep=separator, decimal=decimal, encoding=encoding, **style)
    elif form == "xlsx":
        headed.to_excel(path, index=False, engine="openpyxl")
    elif form == "arff":
        kinds = ["{p,q}" if name == "kind" else "real" for name in headed]
        head = "".join(f"@attribute '{n}' {kind}\n" for n, kind in zip(headed, kinds, strict=True))
        rows = headed.to_csv(index=False, header=False, na_rep="?")
        path.write_text(f"@relation r\n{head}@data\n{rows}", encoding="utf-8")
    else:
        table = Table({"kind": columns["kind"]})
        for name, unit in units.items():
            values, unit = columns[name], unit.replace("µ", "u")
            table[name] = MaskedColumn(np.nan_to_num(values), mask=np.isnan(values), unit=unit)
        table.write(path, format=form)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "form", ["text", "xlsx", "arff", "fits", "votable", "ascii.ecsv", "ascii.ipac", "parquet"]
)
def test_units_and_missing_values_survive_every_format(tmp_path, form, seed):
    rng = np.random.default_rng([seed, len(form)])
    X = random_table(rng)[0] / 7
    std, y = rng.uniform(0.1, 1, X.shape), ["pq"[i % 2] for i in range(len(X))]
    no_value, no_error = rng.random((2, *X.shape)) < 0.05
    columns, units = {"kind": y}, {}
    for j in range(X.shape[1]):
        unit, error_unit, factor = [*UNITS[:3], ("mm", "µm", 1e3)][rng.integers(4)]
        columns[f"x{j}"] = np.where(no_value[:, j], np.nan, X[:, j])
        columns[f"e_x{j}"] = np.where(no_error[:, j], np.nan, std[:, j] * factor)
        units |= {f"x{j}": unit, f"e_x{j}": error_unit}
    write_any(form, path := tmp_path / "table.xlsx", columns, units, rng)

    missing = no_value | no_error
    kept = read_table(path, errors="e_{}", gaps="keep")
    np.testing.assert_allclose(kept.X, np.where(missing, np.nan, X), rtol=1e-12)
    np.testing.assert_allclose(kept.noise.std, np.where(missing, 0, std), rtol=1e-12)
    complete = read_table(path, errors="e_{}")
    assert complete.y.tolist() == np.compress(~missing.any(axis=1), y).tolist()
