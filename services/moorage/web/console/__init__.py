"""The routes that the console needs beyond the plain views: finding, ranking and previewing."""
