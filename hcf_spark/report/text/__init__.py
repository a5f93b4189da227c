"""Text formatting shared by the terminal, notebooks and the HTML report."""
