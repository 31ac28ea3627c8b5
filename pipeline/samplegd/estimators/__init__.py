"""The Python API: scikit-learn estimators and two functions, over the workflows that the command line runs."""
