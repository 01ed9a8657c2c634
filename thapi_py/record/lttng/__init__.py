"""Controls LTTng: its daemon, a session, the event rules and the ring buffers."""
