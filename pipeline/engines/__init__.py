"""The engines that train a model, and the choice between them."""
