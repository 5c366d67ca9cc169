"""Holding a request until a person has decided. docs/approvals.md says what each kind of hold is worth."""
