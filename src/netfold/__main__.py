"""`python -m netfold` is the `netfold` command."""

from netfold.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
