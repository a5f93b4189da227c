"""Tables with known bias, and scoring against the truth."""
