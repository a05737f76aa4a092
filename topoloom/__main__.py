from topoloom.cli import main

main()
