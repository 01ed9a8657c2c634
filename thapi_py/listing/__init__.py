"""What the APIs' values look like in the event listing."""
