"""The paper's error |G(samples) - G(reference)| for smooth test functionals G, with 95% intervals."""
