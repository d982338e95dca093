from schedsampler.cli import main

main()
