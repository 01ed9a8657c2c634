"""The supervisor: the process that owns a machine's recording, and saves it even if iprof is killed.

``process`` forks it, and ``ipc`` connects it to iprof. Its ``recorder`` runs LTTng and the telemetry
``sampling``, and ``staging`` moves the finished trace into place.
"""
