"""The simulated shop's default size, apart from the simulator so that `afra --help` does not load NumPy."""

EVENTS = 200_000
ARTICLES = 3_000
OUTFITS = 600
DAYS = 30
MAX_DAYS = 3_650
MAX_ITEMS = 10_000_000
