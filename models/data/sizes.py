"""Window sizes in samples, kept apart so that flags can be checked without slow imports."""

MIN_WINDOW, PAPER_WINDOW, MAX_WINDOW = 128, 1024, 32_768
