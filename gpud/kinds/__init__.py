"""The kinds of resource, one folder each."""
