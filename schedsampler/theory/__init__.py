"""The paper's claims on models whose answers are known exactly.

Samples here are Y = sqrt(2) X, the variance-preserving process that diffusers uses, unless a function says that it
takes the paper's X, whose invariant law is N(0, I / 2).
"""
