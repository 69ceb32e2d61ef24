"""The batch service: schedules of independent tasks on unlike machines."""
