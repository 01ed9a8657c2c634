"""What the APIs' values event_format like in the event listing."""
