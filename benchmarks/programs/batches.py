"""`Train` on the Arrow batches of a Parquet file, in a plain pipeline: `INPUT OUTPUT`."""

import sys

import apache_beam as beam

from flinkml_opt import Train

if __name__ == "__main__":
    with beam.Pipeline() as pipeline:
        model = pipeline | beam.io.ReadFromParquetBatched(sys.argv[1]) | Train()
        model | beam.Map(lambda model, path: model.save(path), sys.argv[2])
