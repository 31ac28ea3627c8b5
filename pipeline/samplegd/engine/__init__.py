"""Where tasks run: in threads of this process, or on a Dask cluster.

`runner` has the interface that the rest of the package uses, and its local form. `on_cluster` is its Dask form.
`current` chooses between the two for a call from Python.
`cluster` starts or joins a cluster, as a `cluster_file` describes it, and `cluster_checks` puts a limit on every wait.
"""
