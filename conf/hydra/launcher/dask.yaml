# Runs the jobs and a selection's episodes on a Dask cluster.
_target_: dask
address: null  # of its scheduler, such as tcp://host:8786 or tls://host:8786. Without one, a local cluster is started.
