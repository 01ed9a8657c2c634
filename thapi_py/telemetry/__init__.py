"""Device and host telemetry. Nothing here needs LTTng."""
