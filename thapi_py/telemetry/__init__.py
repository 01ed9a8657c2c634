"""Samples device and host telemetry. Nothing here needs LTTng.

``source`` defines what each vendor's module provides, ``monitor`` finds and reads all the devices, and
``series`` timestamps the readings.
"""
