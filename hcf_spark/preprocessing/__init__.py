"""Validate ids, ratings, traits, controls and times, and count the rows set aside. Both engines run this code."""
