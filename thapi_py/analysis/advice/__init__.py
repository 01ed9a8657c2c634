"""The analysis behind ``thapi advise``.

``hosts`` reads each host into ``inputs``, and runs the ``rules`` on each ``process``. ``late_ranks`` and
``imbalance`` compare the ranks, and ``device_use`` finds idle devices. ``findings`` defines the results.
"""
