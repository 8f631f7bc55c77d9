from medprep.cli.app import main

main()
