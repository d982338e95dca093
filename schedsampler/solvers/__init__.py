"""From a model's noise levels to a grid of calls, and from a grid to a table of weights. Nothing here knows diffusers.

A sample is x = a * data + b * noise in the model's own scaling, at the level sigma = b / a; pure noise has
sigma = inf. D is the network's denoised estimate of the data, and alpha is the paper's stochasticity.
"""
