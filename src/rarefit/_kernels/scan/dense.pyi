FEWEST: float
