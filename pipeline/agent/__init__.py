"""A trained agent: how it acts, and how it is stored. Nothing here imports Hydra or MLflow."""
