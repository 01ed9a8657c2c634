"""GPU metrics, from rocprofv3 and Nsight Compute.

``collect`` plans the ``passes`` and runs the vendor's ``tools``. ``recordings`` reads their files, and
``evaluate`` applies the ``formulas`` of the GPU's architecture to the counters.
"""
