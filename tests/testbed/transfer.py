"""Moves images between engines, with no registry."""

from docker.errors import ImageLoadError


def copy_images(source, target, *tags):
    """From one docker SDK client to another, in one archive, so that the layers they share travel once."""
    names = [tag if ":" in tag.rpartition("/")[2] else f"{tag}:latest" for tag in tags]
    # The SDK's own call takes a single image.
    with source.api.get(f"{source.api.base_url}/images/get", params={"names": names}, stream=True) as archive:
        archive.raise_for_status()
        # And its `images.load` takes Podman's list of names for one name.
        for event in target.api.load_image(archive.iter_content(1 << 20)):
            if "error" in event:
                raise ImageLoadError(event["error"])
