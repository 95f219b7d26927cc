from octavegan.cli import main

main()
