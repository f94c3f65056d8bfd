"""The cavity method: a kernel machine's error over noise draws, with no refits.

Read the files in this order. docs/methods.md explains the method. A change to any constant calls
for the prediction benchmarks to be run again.

response.py     the clean fits, and the folds' predictions added up
fold.py         one fold: solves each pair of classes, and counts the votes
parts.py        a fold's clean fit, a pair of classes as a problem, and the shared random numbers
solve.py        chooses the features for a pair, solves it, and corrects the solution
equations.py    the cavity equations, and their iteration to a fixed point
corrections.py  for features that are not Gaussian, and for the kernel outside the Nyström basis
scores.py       the distribution of a solved pair's scores on test rows
diagnostics.py  when a prediction is unreliable
"""
