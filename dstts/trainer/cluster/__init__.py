"""Start the processes of a distributed run, connect them to each other, and shut them down together."""
