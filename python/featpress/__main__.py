from featpress.cli import main

main()
