from hmaw.cli import main

main()
