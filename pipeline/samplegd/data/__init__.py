"""Files and frames in, chunks of Arrow rows out; and the folders that results are published to.

`opening.open_source` is the way in. It gives a `source.Source`: columns (`schema`, `values`) and partitions of rows.
Paths go through `listing`, with `tables` for Delta and Iceberg, and then `parquet`. Data in memory or in Dask goes
through `frames`. `filters` choose rows, `hashing` gives each row its random numbers, and `outputs` publishes results.
`stores` makes a remote store's requests, and `failures` words its errors.
"""
