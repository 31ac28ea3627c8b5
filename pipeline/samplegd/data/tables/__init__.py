"""Delta and Iceberg tables. Their libraries give a `snapshot`: the live files, their `fields` and their `deletes`.

`listing.tables` recognises a table, and `delta` and `iceberg` read its metadata. Rows are read as any other Parquet.
"""
