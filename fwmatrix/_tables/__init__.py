"""The one table reader. `source`, `dialect` and `cells` serve every table; `columns` finds those of
a table of texts, and the other files find and parse the numbers of a matrix."""
