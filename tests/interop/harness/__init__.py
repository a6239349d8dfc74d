"""Starts and drives the gateway and the outside programs around it."""
