"""Bundled data sets, and reading users' tables. `read` runs the steps:

1. `formats` turns a file into a `table.Table`: a data frame, with the units that it declares.
2. `schema` infers each column's role, once. `matching` and `companions` find the columns that
   describe others, and `heuristics` decides where the user's options are silent.
3. `measurements` reads any table by those roles, with `error_bars` for what an error bar means,
   and `assembly` makes the `Dataset`. The estimators share `measurements`.
"""
