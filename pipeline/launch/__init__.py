"""From a job's folder to a running job: through Hydra's launcher, on this machine or on a cluster."""
