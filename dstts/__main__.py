from dstts.cli import main

main()
