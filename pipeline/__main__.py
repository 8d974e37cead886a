import gc
import sys

from pipeline.cli import main

if __name__ == "__main__":
    gc.set_threshold(100_000)  # imports make many objects and little garbage
    status = main(sys.argv[1:])
    gc.freeze()  # or Python spends a second searching them as it exits
    sys.exit(status)
