"""Makes `python -m src.train` find this folder before any installed package called `src`."""
