"""The engine interface, Docker, and the server's end of the link."""
