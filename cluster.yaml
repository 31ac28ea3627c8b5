# Where a job runs:  samplegd train DATA --target y --out model --cluster cluster.yaml
# This file names a class to import, so it is read only when --cluster names it.
# docs/clusters.md describes every key.
version: 1

# A cluster that the job starts, and closes when it ends. Any Dask cluster manager fits:
# dask_jobqueue's SLURMCluster, dask_kubernetes.operator's KubeCluster, coiled's Cluster ...
module: dask.distributed
class: LocalCluster
kwargs:
  n_workers: 2
  threads_per_worker: 1
  memory_limit: 2GB # for each worker

# scale: 8 # ask for this many workers, or
# adapt: {minimum: 1, maximum: 8} # let the number follow the work

# In place of all of the above, a cluster that is already running. The job leaves it running.
# address: tcp://scheduler.example.com:8786
# scheduler_file: /shared/scheduler.json

# wait_for_workers: 2 # begin only when this many have joined
timeout: 60s # the longest wait for the scheduler, or for workers

# security:
#   tls_ca_file: ca.pem
#   tls_client_cert: client.pem
#   tls_client_key: client.key

# config: # Dask's settings, for this job
#   distributed.scheduler.allowed-failures: 5
