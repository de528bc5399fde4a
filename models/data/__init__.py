"""Everything between the user's files and a batch of windows.

In order: `catalog` lists the files and their labels, `recording` reads each one (with the readers
in `formats`), `preprocess` resamples them, `splits` divides them into training, validation and test
data, `labels` finds the classes, `windows` cuts batches, and `augment` perturbs those for training.
"""
