"""`python -m topoloom.embedded.rebuild`. The code is in `topoloom.demo.rebuild`."""

from topoloom.demo.rebuild import main

if __name__ == "__main__":
    main()
