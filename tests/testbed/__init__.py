"""Sets up what tests need: a Docker engine and the images. Run it with `make testbed`."""
