"""Window sizes, in samples. Flags are checked against them before anything slow is imported."""

MIN_WINDOW, PAPER_WINDOW, MAX_WINDOW = 128, 1024, 32_768
