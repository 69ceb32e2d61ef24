"""What explains the API to a person: its wording, its examples and the page at /docs."""
