TEST_COLUMNS: tuple[str, ...]
LEAST_CARRIED: float
