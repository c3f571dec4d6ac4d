from jitl.cli import main

main()
