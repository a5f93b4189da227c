"""Q-values, group effects, evidence, impact and the summary, from the estimates."""
