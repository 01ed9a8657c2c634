"""The series that the report plots."""
