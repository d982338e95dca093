"""What `OptimalScheduler` must know about diffusers: its configs, its custom grids and its denoising loops."""
