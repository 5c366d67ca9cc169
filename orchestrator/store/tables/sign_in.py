"""Sign-ins through an identity provider."""
