"""The process that owns a machine's recording, and saves it even if iprof is killed."""
