"""The parts of the `libvirt` driver."""
