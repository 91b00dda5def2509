"""The largest inputs that are accepted."""

MAX_VARIABLES = 1_000_000
# Of a file's edges, rows or tables.
MAX_ROWS = 2_000_000
# Of all the tables of a model together.
MAX_ENTRIES = 100_000_000
# Of the variables that a model's tables list, repeats included.
MAX_SCOPE_ENTRIES = 20_000_000
MAX_LINE_LENGTH = 100_000_000
# A small compressed file can hold any amount of text that says nothing.
MAX_EMPTY_LINES = 10_000_000
SPARE_CHARACTERS = 200_000_000
CHARACTERS_PER_FIELD = 100
# Of the sum of whole weights, signs aside. No partial sum then nears the ends of int64.
MAX_WHOLE_SUM = 2**62
