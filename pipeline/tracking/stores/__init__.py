"""Finds, opens and looks after MLflow's tracking store."""
