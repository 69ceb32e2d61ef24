"""The usage stream: it turns reports of what members use into forecasts."""
