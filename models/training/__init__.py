"""Training: options, the prepared data, the loop, and the run that ties them together."""
