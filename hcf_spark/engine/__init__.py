"""The interfaces through which methods compute, and their implementations in the driver's process."""
