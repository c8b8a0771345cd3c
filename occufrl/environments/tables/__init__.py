"""Models in tables: text files, workbooks, records and DataFrames."""
