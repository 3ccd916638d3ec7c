"""Where arrays live, and how maths written in PyTorch is executed."""
