"""Sets up what tests need: a Docker engine and the images. Run it with `make testbed`."""

USUAL_IMAGES = ("claude-code", "codex", "goose")  # Tests of any other image are marked slow.
