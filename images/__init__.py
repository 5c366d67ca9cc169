"""Build contexts: a base image, and one folder for each harness."""
