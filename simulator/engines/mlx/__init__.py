"""MLX on Apple silicon, as mlx-lm runs it."""
