from simulator.presentation.cli import main

main()
