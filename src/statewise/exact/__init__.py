"""The exact lab: finite MDPs and linear-quadratic regulators, solved in float64."""
