from gpuview.cli import main

main()
