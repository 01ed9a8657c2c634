"""What ``thapi advise`` finds."""
