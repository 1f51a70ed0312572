"""Config classes for mjlab and Isaac Lab. Only those hosts import them."""
