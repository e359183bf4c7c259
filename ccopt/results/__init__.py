"""`Result`, and the audit that a decision passes before it is reported."""
