"""How an SVM's scores respond to its Gram matrix, and its labels to the worst change in a row."""
