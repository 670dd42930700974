"""Run one training rank: deepspeed --num_gpus 8 launch/train.py --config run.yaml [dotted.key=value ...]"""

from dstts.run import main

if __name__ == "__main__":
    main()
