"""The only importer of MLflow, which mirrors what the job folders record. Use it within `mlflow_settings`."""
