"""From files to windows: catalog, recording, preprocess, splits, labels, windows, augment."""
