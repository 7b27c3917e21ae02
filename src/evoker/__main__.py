from evoker.cli import main

main()
