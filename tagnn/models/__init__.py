"""Plain PyTorch modules that know nothing of Lightning, Hydra or Ray."""
