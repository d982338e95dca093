"""Images from a pipeline: one seed for each, shared among processes, and stored so that a killed run resumes."""
