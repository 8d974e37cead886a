"""Mirrors the job folders in MLflow, which no other package imports. Use this one within `mlflow_settings`."""
