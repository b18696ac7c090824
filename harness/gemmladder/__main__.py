from gemmladder.cli import main

main()
