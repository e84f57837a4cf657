"""What given GPUs, or a budget, can serve, model by model."""
