"""`flinkml-opt`, after importing the modules in the first argument, for which it prints the seconds."""

import importlib
import json
import sys
import time

if __name__ == "__main__":
    # Any command imports these, so they are not those modules' to pay for.
    import pyarrow.compute
    import pyarrow.parquet  # noqa: F401

    from flinkml_opt.cli.main import main

    start = time.perf_counter()
    for module in filter(None, sys.argv.pop(1).split(",")):
        importlib.import_module(module)
    print(json.dumps({"import_seconds": time.perf_counter() - start}), flush=True)
    sys.exit(main())
