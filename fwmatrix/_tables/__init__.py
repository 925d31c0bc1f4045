"""The one table reader. `streams` gives a file's text, and `source` its text or its cells, with
`records` for JSON and `workbook` for spreadsheets. `columns` finds the columns of a table of
texts, and the other files find and parse the numbers of a matrix."""
