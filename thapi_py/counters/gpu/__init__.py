"""GPU metrics, from rocprofv3 and Nsight Compute."""
