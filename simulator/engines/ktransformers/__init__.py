"""KTransformers. SGLang runs the model on the GPU, and kt-kernel runs its experts on the CPU."""
