"""The largest inputs that are accepted."""

MAX_VARIABLES = 1_000_000
# Of a file's edges, rows or tables.
MAX_ROWS = 2_000_000
# Of all the tables of a model together.
MAX_ENTRIES = 100_000_000
MAX_LINE_LENGTH = 100_000_000
# Of the sum of whole weights, signs aside. No partial sum then nears the ends of int64.
MAX_WHOLE_SUM = 2**62
