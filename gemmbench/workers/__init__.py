"""The processes that hold a device, here or on a Ray cluster."""
