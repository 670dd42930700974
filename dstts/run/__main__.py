from dstts.run import main

main()
