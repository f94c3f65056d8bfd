"""The cavity method: a kernel machine's error over noise draws, with no refits.

Read the files in this order. docs/methods.md explains the method. A change to any constant calls
for the prediction benchmarks to be run again.

response.py     the clean fits, and the folds' predictions added up
fold.py         one fold: solves each pair of classes, and counts the votes
binary.py       one pair of classes as a problem, and the random numbers that all pairs share
solve.py        chooses the features for a pair, solves it, and corrects the solution
equations.py    the cavity equations, and their iteration to a fixed point
tails.py        the correction for features that are not Gaussian
residual.py     the correction for the kernel outside the Nyström basis
scores.py       the distribution of a solved pair's scores on test rows
diagnostics.py  when a prediction is unreliable
"""
