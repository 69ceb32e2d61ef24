"""All the services in one process, with no servers."""
