"""The colors of every page and figure. They are colorblind-safe, and marker shapes encode the same classes."""

ADJUSTED = "#0072B2"
NAIVE = "#E69F00"
FLAGGED = "#882255"
OTHER = "#009E73"
MUTED = "#8A94A0"
INK = "#1F2933"
GRID = "#E4E8EC"
