"""What finds a chat its session."""
