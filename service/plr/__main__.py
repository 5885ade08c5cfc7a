from plr.cli.main import main

main()
