"""The mathematics of a generalized linear model. It knows neither Dask nor Parquet."""
