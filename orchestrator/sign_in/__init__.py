"""Single sign-on by OpenID Connect, for people and for jobs."""
