from estimo.cli import main

main()
