"""Block primitives and the device-wide operators built from them."""
