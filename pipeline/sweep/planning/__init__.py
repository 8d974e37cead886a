"""Turns resolved settings into a checked plan, before anything is written."""
