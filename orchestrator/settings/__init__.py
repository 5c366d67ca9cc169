"""Everything that the operator can set. Read once, at the top, and passed in."""
