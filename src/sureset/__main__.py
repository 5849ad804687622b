"""`python -m sureset` is the command line."""

from sureset.cli import main

if __name__ == "__main__":
    main()
